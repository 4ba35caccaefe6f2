#include "rpc/unix_socket.hpp"

#include <sys/socket.h>

#include <vector>

#include "core/error.hpp"
#include "core/file_descriptor.hpp"
#include "core/units.hpp"

namespace nvmeofd::rpc {
namespace {

constexpr size_t max_reply_bytes = 256 * MiB;

}  // namespace

/// It is outside the daemon's folder, which systemd removes when the daemon fails for good.
std::string volume_socket_of(const std::string& control_socket) {
    return control_socket == default_socket ? "/run/nvmeofd-volumes.sock" : control_socket + ".volumes";
}

sockaddr_un unix_address(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.size() >= sizeof address.sun_path) throw_errno(path, ENAMETOOLONG);
    path.copy(address.sun_path, path.size());
    return address;
}

std::string exchange_lines(const std::string& path, std::string_view request, double timeout_seconds) {
    const sockaddr_un address = unix_address(path);
    const auto microseconds = static_cast<int64_t>(timeout_seconds * 1e6);
    const timeval timeout{.tv_sec = microseconds / 1'000'000, .tv_usec = microseconds % 1'000'000};
    const FileDescriptor stream(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!stream || setsockopt(stream.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
        setsockopt(stream.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) ||
        connect(stream.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address)) {
        throw_errno(path);
    }

    // With a timeout set, stopping and continuing this process interrupts both calls.
    while (!request.empty()) {
        const ssize_t sent = send(stream.get(), request.data(), request.size(), MSG_NOSIGNAL);
        if (sent < 0 && errno == EPIPE) break;  // the daemon may have sent an error first
        if (sent < 0 && errno != EINTR) throw_errno(path);
        if (sent > 0) request.remove_prefix(sent);
    }
    std::string reply;
    std::vector<char> chunk(64 * KiB);
    while (!reply.ends_with('\n')) {
        const ssize_t received = recv(stream.get(), chunk.data(), chunk.size(), 0);
        if (received == 0) throw_errno(path, ECONNRESET);
        if (received < 0 && errno != EINTR) throw_errno(path);
        if (received > 0) reply.append(chunk.data(), received);
        if (reply.size() > max_reply_bytes) throw_errno(path, EMSGSIZE);
    }
    return reply;
}

bool try_connect(const std::string& path) {
    if (path.size() >= sizeof sockaddr_un{}.sun_path) return false;
    const sockaddr_un address = unix_address(path);
    const FileDescriptor stream(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    return connect(stream.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

bool is_trusted_peer(int socket) {
    ucred peer{};
    socklen_t length = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

}  // namespace nvmeofd::rpc
