#pragma once

#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "core/address.hpp"
#include "core/file_descriptor.hpp"
#include "tests/sim/fabric/dice.hpp"

namespace nvmeofd::sim {

/// A stand-in for TCP. While a Wire exists, the C library's calls that make and name IP sockets act on it;
/// there is one at a time. Any thread may call anything.
///
/// Each end of a connection is a real Unix socket, so epoll and io_uring are the kernel's. The wire holds the
/// two opposite ends, and nothing crosses between them except in step(), which cuts the stream where the seed
/// says. A host that closes its socket resets the connection: what has not crossed is lost, as with Linux's
/// initiator.
class Wire {
public:
    /// Connection ids start here, above the fabric's.
    static constexpr uint32_t first_id = 1 << 24;

    explicit Wire(uint64_t seed);
    ~Wire();

    void add_address(const std::string& ip);
    void remove_address(const std::string& ip);

    /// Moves some bytes, or a close, on one connection. False if nothing can cross.
    bool step();

    /// Those that either side still holds, oldest first. With `source`, only those from that address.
    std::vector<uint32_t> connections(const std::string& source = {}) const;

    /// As the fabric's.
    void drop(uint32_t connection);
    void black_hole(uint32_t connection);
    void pause(uint32_t connection, bool paused = true);
    void time_out();

    /// The most bytes that cross in one step, from now on.
    void limit_steps(size_t bytes);

    // What the wrapped calls do. Each takes a socket that open() has made, and fails as the call would.
    int open(int type);
    bool owns(int socket) const;
    int bind(int socket, const Address& address);
    int listen(int socket, int backlog);
    int accept(int socket, Address& peer, int flags);
    int connect(int socket, const Address& target);
    Address local_address(int socket) const;
    Address peer_address(int socket) const;

    static Wire* current();

private:
    struct Names {
        Address local;
        Address peer;
    };

    /// The wire's end of a socket.
    struct End {
        FileDescriptor socket;
        bool readable = false;
        bool writable = false;
        bool closed = false;
    };

    struct Connection {
        Names names;              ///< as the host sees them
        std::array<End, 2> ends;  ///< the host's, and the target's
        bool paused = false;
        bool black_hole = false;
    };

    static std::string unix_name(std::string_view what);
    void choose_buffer_size(int socket);
    void take_events();
    void move(uint32_t id, size_t from);

    mutable std::mutex mutex_;
    Dice dice_;
    FileDescriptor epoll_;
    std::set<std::string> addresses_;
    std::map<uint64_t, Names> sockets_;  ///< by cookie
    std::map<uint32_t, Connection> connections_;
    std::map<uint32_t, Names> unaccepted_;
    uint32_t next_id_ = first_id;
    uint16_t next_port_ = 32768;
    size_t most_bytes_ = SIZE_MAX;
    std::vector<std::byte> buffer_;
};

}  // namespace nvmeofd::sim
