#include "tests/sim/harness/wire.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/epoll.h>
#include <sys/un.h>

#include <atomic>
#include <cstring>

#include "core/error.hpp"
#include "core/units.hpp"
#include "tests/sim/fabric/quiet_lock.hpp"

// The linker sends the program's calls to __wrap_NAME, and __real_NAME to the C library.
extern "C" {
decltype(socket) __real_socket, __wrap_socket;
decltype(bind) __real_bind, __wrap_bind;
decltype(listen) __real_listen, __wrap_listen;
decltype(accept4) __real_accept4, __wrap_accept4;
decltype(connect) __real_connect, __wrap_connect;
decltype(getsockname) __real_getsockname, __wrap_getsockname;
decltype(getpeername) __real_getpeername, __wrap_getpeername;
decltype(setsockopt) __real_setsockopt, __wrap_setsockopt;
}

namespace nvmeofd::sim {
namespace {

constexpr size_t host_end = 0;
constexpr size_t target_end = 1;
constexpr int stream_type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

std::atomic<Wire*> the_wire = nullptr;

uint64_t cookie_of(int socket) {
    uint64_t cookie = 0;
    socklen_t size = sizeof cookie;
    getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
    return cookie;
}

/// Calls bind() or connect() with a name in the abstract namespace.
int with_name(int (*call)(int, const sockaddr*, socklen_t), int socket, std::string_view name) {
    sockaddr_un address{.sun_family = AF_UNIX};
    name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    return call(socket, reinterpret_cast<sockaddr*>(&address), sizeof address);
}

int fail_with(int code) {
    errno = code;
    return -1;
}

Wire* wire_of(int socket) {
    Wire* const wire = Wire::current();
    return wire && wire->owns(socket) ? wire : nullptr;
}

int give_address(const Address& address, sockaddr* out, socklen_t* size) {
    if (address.empty()) return fail_with(ENOTCONN);
    std::memcpy(out, address.get(), std::min(*size, address.size()));
    *size = address.size();
    return 0;
}

}  // namespace

Wire* Wire::current() {
    return the_wire.load(std::memory_order_relaxed);
}

Wire::Wire(uint64_t seed) : dice_(seed), epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    NVMEOFD_ASSERT(!the_wire.exchange(this));
}

Wire::~Wire() {
    the_wire = nullptr;
}

void Wire::add_address(const std::string& ip) {
    const QuietLock lock(mutex_);
    addresses_.insert(ip);
}

void Wire::remove_address(const std::string& ip) {
    const QuietLock lock(mutex_);
    addresses_.erase(ip);
}

std::string Wire::unix_name(std::string_view what) {
    return fmt::format("nvmeofd-wire-{} {}", getpid(), what);
}

int Wire::open(int type) {
    const QuietLock lock(mutex_);
    const int socket = __real_socket(AF_UNIX, type, 0);
    if (socket >= 0) sockets_[cookie_of(socket)] = {};
    return socket;
}

bool Wire::owns(int socket) const {
    const QuietLock lock(mutex_);
    return sockets_.contains(cookie_of(socket));
}

int Wire::bind(int socket, const Address& address) {
    const QuietLock lock(mutex_);
    if (!address.is_wildcard() && !addresses_.contains(address.ip())) return fail_with(EADDRNOTAVAIL);
    sockets_[cookie_of(socket)].local = address;
    return 0;
}

int Wire::listen(int socket, int backlog) {
    const QuietLock lock(mutex_);
    if (with_name(__real_bind, socket, unix_name(sockets_[cookie_of(socket)].local.to_string()))) return -1;
    return __real_listen(socket, backlog);
}

/// Small buffers make sends short.
void Wire::choose_buffer_size(int socket) {
    const int bytes = dice_.any_of({8, 32, 100}) * static_cast<int>(KiB);
    __real_setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
}

int Wire::connect(int socket, const Address& target) {
    const QuietLock lock(mutex_);
    if (!addresses_.contains(target.ip())) return fail_with(EHOSTUNREACH);
    const uint32_t id = next_id_++;
    FileDescriptor towards_target(__real_socket(AF_UNIX, stream_type, 0));
    with_name(__real_bind, towards_target.get(), unix_name(std::to_string(id)));
    const Address wildcard = Address::parse(target.is_ipv6() ? "::" : "0.0.0.0", target.port());
    if (with_name(__real_connect, towards_target.get(), unix_name(target.to_string())) &&
        with_name(__real_connect, towards_target.get(), unix_name(wildcard.to_string())))
        return fail_with(ECONNREFUSED);

    const Address bound = sockets_.extract(cookie_of(socket)).mapped().local;
    const Names names{(bound.empty() ? target : bound).with_port(next_port_++), target};
    std::array<int, 2> pair{};
    NVMEOFD_ASSERT(socketpair(AF_UNIX, stream_type, 0, pair.data()) == 0);
    const FileDescriptor hosts(pair[0]);
    dup3(hosts.get(), socket, O_CLOEXEC);
    choose_buffer_size(socket);
    sockets_[cookie_of(socket)] = names;
    unaccepted_[id] = {names.peer, names.local};

    Connection& connection = connections_[id];
    connection = {names, {End{FileDescriptor(pair[1])}, End{std::move(towards_target)}}};
    for (const size_t end : {host_end, target_end}) {
        epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLET, .data = {.u64 = uint64_t{id} << 1 | end}};
        epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, connection.ends.at(end).socket.get(), &event);
    }
    return fail_with(EINPROGRESS);
}

int Wire::accept(int socket, Address& peer, int flags) {
    const QuietLock lock(mutex_);
    sockaddr_un name{};
    socklen_t size = sizeof name;
    const int accepted = __real_accept4(socket, reinterpret_cast<sockaddr*>(&name), &size, flags);
    if (accepted < 0) return -1;
    const Names names = unaccepted_.extract(std::stoul(std::strchr(name.sun_path + 1, ' '))).mapped();
    sockets_[cookie_of(accepted)] = names;
    choose_buffer_size(accepted);
    peer = names.peer;
    return accepted;
}

Address Wire::local_address(int socket) const {
    const QuietLock lock(mutex_);
    return sockets_.at(cookie_of(socket)).local;
}

Address Wire::peer_address(int socket) const {
    const QuietLock lock(mutex_);
    return sockets_.at(cookie_of(socket)).peer;
}

void Wire::take_events() {
    std::array<epoll_event, 64> events;
    for (int count = events.size(); count == events.size();) {
        count = std::max(epoll_wait(epoll_.get(), events.data(), events.size(), 0), 0);
        for (const epoll_event& event : std::span(events.data(), count)) {
            const uint64_t id_and_end = event.data.u64;
            End& end = connections_.at(id_and_end >> 1).ends.at(id_and_end & 1);
            end.closed |= (event.events & EPOLLHUP) != 0;
            end.readable |= (event.events & EPOLLIN) != 0;
            end.writable |= (event.events & EPOLLOUT) != 0;
        }
    }
}

bool Wire::step() {
    const QuietLock lock(mutex_);
    if (connections_.empty()) return false;
    take_events();
    std::vector<std::pair<uint32_t, size_t>> ready;
    for (const auto& [id, connection] : connections_) {
        const auto& [host, target] = connection.ends;
        const bool held = connection.paused || connection.black_hole;
        if (host.closed && (!held || target.closed)) {
            ready.emplace_back(id, host_end);
        } else if (!held) {
            if (host.readable && target.writable && !target.closed) ready.emplace_back(id, host_end);
            if (target.readable && host.writable) ready.emplace_back(id, target_end);
        }
    }
    if (ready.empty()) return false;
    const auto [id, from] = dice_.pick(ready);
    move(id, from);
    return true;
}

void Wire::move(uint32_t id, size_t from) {
    Connection& connection = connections_.at(id);
    End& source = connection.ends.at(from);
    End& sink = connection.ends.at(1 - from);
    if (connection.ends[host_end].closed) {
        connections_.erase(id);
        return;
    }
    const size_t wanted =
        dice_.between(1, dice_.any_of<size_t>({8, 100, 5000, 128 * KiB, 128 * KiB, 128 * KiB}));
    buffer_.resize(std::max(buffer_.size(), wanted));
    const ssize_t waiting =
        recv(source.socket.get(), buffer_.data(), std::min(wanted, most_bytes_), MSG_PEEK);
    if (waiting <= 0) {
        source.readable = false;
        if (source.closed) {
            connections_.erase(id);
        } else if (waiting == 0) {
            shutdown(sink.socket.get(), SHUT_WR);
        }
        return;
    }
    const ssize_t sent = send(sink.socket.get(), buffer_.data(), waiting, MSG_NOSIGNAL);
    sink.writable = sent == waiting;
    if (sent > 0) recv(source.socket.get(), buffer_.data(), sent, 0);
}

std::vector<uint32_t> Wire::connections(const std::string& source) const {
    const QuietLock lock(mutex_);
    std::vector<uint32_t> ids;
    for (const auto& [id, connection] : connections_) {
        if (source.empty() || connection.names.local.ip() == source) ids.push_back(id);
    }
    return ids;
}

void Wire::drop(uint32_t connection) {
    const QuietLock lock(mutex_);
    connections_.erase(connection);
}

void Wire::black_hole(uint32_t connection) {
    const QuietLock lock(mutex_);
    if (connections_.contains(connection)) connections_[connection].black_hole = true;
}

void Wire::pause(uint32_t connection, bool paused) {
    const QuietLock lock(mutex_);
    if (connections_.contains(connection)) connections_[connection].paused = paused;
}

void Wire::time_out() {
    const QuietLock lock(mutex_);
    std::erase_if(connections_, [](const auto& entry) { return entry.second.black_hole; });
}

void Wire::limit_steps(size_t bytes) {
    const QuietLock lock(mutex_);
    most_bytes_ = bytes;
}

}  // namespace nvmeofd::sim

using nvmeofd::Address;
using nvmeofd::sim::give_address;
using nvmeofd::sim::Wire;
using nvmeofd::sim::wire_of;

int __wrap_socket(int family, int type, int protocol) noexcept {
    Wire* const wire = Wire::current();
    return wire && (family == AF_INET || family == AF_INET6) ? wire->open(type)
                                                             : __real_socket(family, type, protocol);
}

int __wrap_bind(int socket, const sockaddr* address, socklen_t size) noexcept {
    Wire* const wire = wire_of(socket);
    return wire ? wire->bind(socket, Address(*address)) : __real_bind(socket, address, size);
}

int __wrap_listen(int socket, int backlog) noexcept {
    Wire* const wire = wire_of(socket);
    return wire ? wire->listen(socket, backlog) : __real_listen(socket, backlog);
}

int __wrap_accept4(int socket, sockaddr* address, socklen_t* size, int flags) {
    Wire* const wire = wire_of(socket);
    if (!wire) return __real_accept4(socket, address, size, flags);
    Address peer;
    const int accepted = wire->accept(socket, peer, flags);
    if (accepted >= 0) give_address(peer, address, size);
    return accepted;
}

int __wrap_connect(int socket, const sockaddr* address, socklen_t size) {
    Wire* const wire = wire_of(socket);
    return wire ? wire->connect(socket, Address(*address)) : __real_connect(socket, address, size);
}

int __wrap_getsockname(int socket, sockaddr* address, socklen_t* size) noexcept {
    Wire* const wire = wire_of(socket);
    return wire ? give_address(wire->local_address(socket), address, size)
                : __real_getsockname(socket, address, size);
}

int __wrap_getpeername(int socket, sockaddr* address, socklen_t* size) noexcept {
    Wire* const wire = wire_of(socket);
    return wire ? give_address(wire->peer_address(socket), address, size)
                : __real_getpeername(socket, address, size);
}

int __wrap_setsockopt(int socket, int level, int name, const void* value, socklen_t size) noexcept {
    return wire_of(socket) ? 0 : __real_setsockopt(socket, level, name, value, size);
}
