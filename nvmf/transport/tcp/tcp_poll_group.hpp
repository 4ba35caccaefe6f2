#pragma once

#include <functional>

#include "core/mapping.hpp"
#include "nvmf/transport/tcp/connection.hpp"

namespace nvmeofd::transport::tcp {

/// TCP's part of a poll group. It is one of the poller's sources only while it has connections, so it costs
/// RDMA nothing otherwise. Only post() may be called from another thread.
///
/// A turn receives on all readable sockets at once, runs the commands, and sends on all due sockets at once.
class TcpPollGroup final : public target::TransportPoller {
public:
    TcpPollGroup(target::PollGroup& poll_group, Poller& listener, GroupOwner& owner, bool use_io_uring);
    ~TcpPollGroup() override;

    template <class Message>
    void post(Message message) {
        poller_.post([this, message = std::move(message)]() mutable { message(*this); });
    }

    // The listener's messages: see messages.hpp.

    void adopt(ConnectionSetup& setup);
    void close(ConnectionNumber number, const target::CloseReason& reason);

    /// Starts no more commands. `quiet` runs once those that it has are answered, or at the deadline.
    void quiesce(Time deadline, std::function<void()> quiet);

    /// Closes every connection. See Connection::stop().
    std::vector<StoppedConnection> stop(bool wants_saving);

    /// `idle` runs once the last connection's commands have left the disks.
    void when_idle(std::function<void()> idle);

    // For connections.

    target::PollGroup& poll_group() { return poll_group_; }
    Fifo<Connection>& readable() { return readable_; }
    CapsulePages& pages() { return pages_; }
    net::Reactor& reactor() { return *reactor_; }

    void note_freed(size_t commands) { freed_commands_ += commands; }

    /// Room for the contents of one TLS record, until the next call into a connection.
    std::span<std::byte> plain_record();

    /// Enough for the largest read.
    static const std::byte* zeroes() { return zeroes_.data(); }

    template <class Method, class... Arguments>
    void tell_owner(Method method, Arguments... arguments) {
        listener_.post(std::bind_front(method, &owner_, std::move(arguments)...));
    }

private:
    /// What the transfers of one call use. No connection keeps any of it.
    struct Batch;

    bool poll() override;
    void arm() override {}

    void receive();
    void send();
    void remove(const Connection& connection);
    void sweep();
    void check_quiet();

    /// Not const, so that it takes no room in the program's file.
    static inline std::array<std::byte, target::limits::transfer_bytes> zeroes_{};

    Poller& poller_;
    Poller& listener_;
    GroupOwner& owner_;
    target::PollGroup& poll_group_;
    const bool use_io_uring_;
    bool is_source_ = false;

    // Both are made for the first connection.
    std::unique_ptr<Batch> batch_;
    std::unique_ptr<net::Reactor> reactor_;

    CapsulePages pages_;
    std::map<ConnectionNumber, std::unique_ptr<Connection>> connections_;
    Fifo<Connection> readable_;
    Timer sweeping_;
    size_t freed_commands_ = 0;  ///< since the allocator last gave memory back

    Time quiet_deadline_;
    std::function<void()> quiet_;
    Timer quiet_check_;
    std::function<void()> idle_;
};

}  // namespace nvmeofd::transport::tcp
