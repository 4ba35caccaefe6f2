#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <memory>
#include <span>

#include "core/poller.hpp"

namespace nvmeofd::net {

/// What has become true of a socket, as the bits of poll(2).
struct Readiness {
    static constexpr unsigned wanted = POLLIN | POLLOUT | POLLRDHUP;

    unsigned bits = 0;

    bool readable() const { return bits & POLLIN; }
    bool writable() const { return bits & POLLOUT; }
    bool hung_up() const { return bits & (POLLRDHUP | POLLHUP | POLLERR); }
};

/// One recvmsg() or sendmsg().
struct Transfer {
    int socket = -1;
    msghdr message{};
    ssize_t result = 0;  ///< a count of bytes, or a negated errno value
};

/// One poller's sockets: it tells which are ready, and transfers on many at once.
///
/// A transfer never waits, so the kernel holds no buffer between two calls. An idle socket therefore needs
/// none, and closing a socket or giving it to another process has nothing to cancel.
class Reactor {
public:
    static constexpr size_t most_transfers = 64;

    class Client {
    public:
        /// Edge-triggered: it comes again only after more data has arrived, or after a short send. It runs
        /// within any call of the reactor, so it must only take note.
        virtual void ready(Readiness readiness) = 0;

    protected:
        virtual ~Client() = default;
    };

    /// On io_uring if that is wanted and the kernel allows it, else on epoll. Call it on the poller's thread.
    /// Throws Error.
    static std::unique_ptr<Reactor> create(Poller& poller, bool use_io_uring);
    virtual ~Reactor() = default;

    /// The client hears of the socket's present state too. Throws Error.
    virtual void add(int socket, Client& client) = 0;

    /// Call it before closing the socket.
    virtual void remove(int socket) = 0;

    /// Tells clients what is ready. Returns whether anything was. Readiness wakes a sleeping poller.
    virtual bool poll() = 0;

    /// Every result is set on return.
    virtual void receive(std::span<Transfer> transfers) = 0;
    virtual void send(std::span<Transfer> transfers) = 0;
};

/// For Reactor::create().
std::unique_ptr<Reactor> create_ring_reactor(Poller& poller);
std::unique_ptr<Reactor> create_epoll_reactor(Poller& poller);

}  // namespace nvmeofd::net
