#include "net/socket.hpp"

#include <fmt/format.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "core/error.hpp"

namespace nvmeofd::net {
namespace {

/// Linux opens all of a controller's connections in a row. The kernel lowers this to net.core.somaxconn.
constexpr int backlog = 4096;

/// These end the connection of a peer that has vanished, also if it asked for no NVMe keep-alive.
constexpr int seconds_before_probing = 60;
constexpr int seconds_between_probes = 10;
constexpr int milliseconds_unacknowledged = 120'000;

template <class Value>
bool set_option(const Socket& socket, int level, int name, const Value& value) {
    return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

template <class Value>
Value get_option(const Socket& socket, int name) {
    Value value{};
    socklen_t size = sizeof value;
    getsockopt(socket.get(), SOL_SOCKET, name, &value, &size);
    return value;
}

Socket create(const Address& address) {
    address.require_scope();
    Socket made(FileDescriptor(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
    if (!made) throw_errno(fmt::format("cannot create a socket for {}", address.host()));
    return made;
}

[[noreturn]] void throw_bind_error(std::string_view what, const Address& address, int code) {
    const std::string why =
        code == EADDRINUSE ? "the port is in use; another target, such as the kernel's nvmet, may hold it "
                             "(`ss -ltnp` lists them)"
                           : explain_bind_error(address, code);
    throw Error(fmt::format("cannot {} {}: {}", what, address.to_string(), why), code);
}

Address address_from(int (*ask)(int, sockaddr*, socklen_t*), const Socket& socket) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    ask(socket.get(), reinterpret_cast<sockaddr*>(&storage), &size);
    return Address(reinterpret_cast<sockaddr&>(storage));
}

ssize_t count_or_error(ssize_t result) {
    return result < 0 ? -errno : result;
}

}  // namespace

Socket Socket::listen(const Address& address) {
    Socket made = create(address);
    // REUSEADDR, because connections of an earlier process keep the port while they last. V6ONLY, because
    // [::] would otherwise take the port from 0.0.0.0. Accepted sockets inherit the rest.
    const bool configured = set_option(made, SOL_SOCKET, SO_REUSEADDR, 1) &&
                            (!address.is_ipv6() || set_option(made, IPPROTO_IPV6, IPV6_V6ONLY, 1)) &&
                            set_option(made, IPPROTO_TCP, TCP_NODELAY, 1) &&
                            set_option(made, SOL_SOCKET, SO_KEEPALIVE, 1) &&
                            set_option(made, IPPROTO_TCP, TCP_KEEPIDLE, seconds_before_probing) &&
                            set_option(made, IPPROTO_TCP, TCP_KEEPINTVL, seconds_between_probes) &&
                            set_option(made, IPPROTO_TCP, TCP_USER_TIMEOUT, milliseconds_unacknowledged);
    if (!configured || bind(made.get(), address.get(), address.size()) || ::listen(made.get(), backlog))
        throw_bind_error("listen on TCP", address, errno);
    return made;
}

Socket Socket::connect(const Address& target, const Address& source, std::optional<uint8_t> type_of_service) {
    Socket made = create(target);
    set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(made, SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
    if (type_of_service) {
        const int value = *type_of_service;
        if (!(target.is_ipv6() ? set_option(made, IPPROTO_IPV6, IPV6_TCLASS, value)
                               : set_option(made, IPPROTO_IP, IP_TOS, value)))
            throw_errno("cannot set the type of service");
    }
    source.require_scope();
    if (!source.empty() && bind(made.get(), source.get(), source.size()))
        throw_bind_error("connect from", source, errno);
    if (::connect(made.get(), target.get(), target.size()) && errno != EINPROGRESS) {
        const int code = errno;
        throw_errno("cannot connect to " + target.to_string(), code);
    }
    return made;
}

bool Socket::is_local(const Address& address) {
    const Address any_port = address.with_port(0);
    const FileDescriptor probe(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    return !probe || bind(probe.get(), any_port.get(), any_port.size()) == 0 ||
           (errno != EADDRNOTAVAIL && errno != ENODEV);
}

Socket Socket::accept(Address& peer) const {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    auto* const address = reinterpret_cast<sockaddr*>(&storage);
    Socket accepted(FileDescriptor(accept4(get(), address, &size, SOCK_NONBLOCK | SOCK_CLOEXEC)));
    // Any other error belongs to the one connection: see accept(2).
    if (!accepted && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM))
        throw_errno("cannot accept a TCP connection");
    peer = Address(*address);
    return accepted;
}

Address Socket::local_address() const {
    return address_from(getsockname, *this);
}

Address Socket::peer_address() const {
    return address_from(getpeername, *this);
}

ssize_t Socket::receive(std::span<std::byte> bytes) const {
    return count_or_error(recv(get(), bytes.data(), bytes.size(), MSG_DONTWAIT));
}

ssize_t Socket::send(std::span<const std::byte> bytes) const {
    return count_or_error(::send(get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
}

bool Socket::hung_up() const {
    pollfd watched{.fd = get(), .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
}

int Socket::take_error() const {
    return get_option<int>(*this, SO_ERROR);
}

void Socket::stop_sending() const {
    shutdown(get(), SHUT_WR);
}

void Socket::shut_down() const {
    shutdown(get(), SHUT_RDWR);
}

uint64_t Socket::cookie() const {
    return get_option<uint64_t>(*this, SO_COOKIE);
}

}  // namespace nvmeofd::net
