#pragma once

#include <functional>

#include "nvmf/transport/station.hpp"

namespace nvmeofd::transport {

struct ReactorOptions {
    size_t index = 0;  ///< by which its owner knows it
    size_t pool_bytes = 0;
    storage::EngineOptions storage;
};

/// The transport's work on one poller, which takes a command from its arrival to its response. Apart
/// from post(), everything here belongs to that poller's thread.
class Reactor final : private Source {
public:
    Reactor(target::Target& target, Poller& poller, Poller& listener, const ReactorOptions& options);
    ~Reactor() override;

    /// Before any poller runs.
    void set_owner(ReactorOwner& owner) { owner_ = &owner; }

    template <class Message>
    void post(Message message) {
        poller_.post([this, message = std::move(message)]() mutable { message(*this); });
    }

    // The listener's messages: see handover.hpp.

    void add_station(const StationSetup& setup);
    void drop_station(DeviceNumber device);
    void drop_ring(DeviceNumber device, uint64_t ring);
    void add_region(const RegionSetup& setup);

    void adopt(const ConnectionSetup& setup);
    void destroyed(ConnectionNumber number);

    /// It is there from adopt() until destroyed().
    Connection& connection(ConnectionNumber number) { return *connections_.at(number); }

    /// Takes no more commands. `quiet` runs once those that it has are answered.
    void quiesce(std::function<void()> quiet);

    /// `idle` runs once the last connection's commands have left the disks.
    void when_idle(std::function<void()> idle);

    // For connections.

    target::Shard& shard() { return shard_; }
    void flush_later(Connection& connection) { to_flush_.push(connection); }
    void remove_later(const Connection& connection);
    void empty_completion_queue(const Connection& connection);

    template <class Message>
    void tell_owner(Message message) {
        listener_.post([&owner = *owner_, message = std::move(message)] { message(owner); });
    }

private:
    static constexpr size_t batch = 256;

    struct Region {
        std::shared_ptr<Mapping> memory;
        storage::MemoryKey key;
    };

    bool poll() override;
    void arm() override;

    int reap(Station& station, rdma::CompletionQueue& queue);
    Station& station(DeviceNumber device);
    void ask_for_memory();
    void shrink_pool();
    void check_quiet();

    Poller& poller_;
    Poller& listener_;
    ReactorOwner* owner_ = nullptr;
    const size_t index_;

    std::vector<Region> regions_;
    storage::Engine engine_;
    BufferPool pool_;
    bool may_grow_ = false;  ///< not while the listener is at it, or has just failed
    bool growing_ = true;    ///< the first region comes unasked
    Timer growth_pause_;
    Timer shrinking_;

    target::Shard shard_;
    std::vector<std::unique_ptr<Station>> stations_;
    std::map<ConnectionNumber, std::unique_ptr<Connection>> connections_;
    Fifo<Connection> to_flush_;
    std::array<ibv_wc, batch> completions_{};

    std::function<void()> quiet_;
    Timer quiet_check_;
    std::function<void()> idle_;
};

}  // namespace nvmeofd::transport
