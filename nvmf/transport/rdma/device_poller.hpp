#pragma once

#include <unordered_map>

#include "nvmf/transport/connection.hpp"

namespace nvmeofd::transport {

/// What one poller uses of one device, and its connections by queue pair number.
class Station {
public:
    Station(Poller& poller, const StationSetup& setup);
    ~Station();

    DeviceNumber device() const { return device_; }
    LocalKeys& keys() { return keys_; }

    /// The shared ring of that setup, or a new one for this queue pair alone.
    std::shared_ptr<ReceiveRing> ring_for(const ConnectionSetup& setup, storage::Engine& engine);
    void drop_ring(uint64_t id);

    void add(Connection& connection);
    void remove(const Connection& connection);

    Connection* find(uint32_t queue_pair_number) {
        Connection*& recent = recent_[queue_pair_number % recent_.size()];
        if (recent && recent->queue_pair_number() == queue_pair_number) [[likely]] {
            return recent;
        }
        const auto found = connections_.find(queue_pair_number);
        return found == connections_.end() ? nullptr : recent = found->second;
    }

    /// A completion queue, while it has connections.
    struct Feed {
        rdma::CompletionQueue* queue;
        size_t connections;
    };
    std::span<const Feed> feeds() const { return feeds_; }

    void arm();

    /// After a completion queue has failed.
    void close_all(const rdma::CompletionQueue& broken, const target::Ending& ending);

private:
    std::vector<Feed> feeds_;
    std::array<Connection*, 1024> recent_{};
    std::unordered_map<uint32_t, Connection*> connections_;
    LocalKeys keys_;
    const DeviceNumber device_;
    std::map<uint64_t, std::shared_ptr<ReceiveRing>> shared_rings_;
    Watch completions_;
};

}  // namespace nvmeofd::transport
