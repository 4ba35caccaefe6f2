#include "ctl/client.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/file_descriptor.hpp"
#include "core/units.hpp"

namespace nvmeofd::ctl {
namespace {

constexpr int protocol_version = 1;
constexpr size_t max_reply_bytes = 256 * MiB;

[[noreturn]] void throw_unreachable(const std::string& path, int code, double timeout_seconds) {
    const auto refuse = [code](const std::string& message, std::string advice) {
        throw Refusal("unreachable", message, {std::move(advice)}, code);
    };
    const char* outcome_unknown = "A change may still take effect; repeating the command is safe.";
    if (code == ENOENT || code == ECONNREFUSED) {
        refuse(fmt::format("nvmeofd is not running: nothing listens on {}", path),
               "Start it with `systemctl start nvmeofd`, or name its socket with --socket.");
    }
    if (code == EACCES || code == EPERM) {
        refuse(fmt::format("no permission to use {}", path), "Run this as root, for instance with sudo.");
    }
    if (code == EAGAIN)
        refuse(fmt::format("nvmeofd did not answer in {} s", timeout_seconds), outcome_unknown);
    if (code == ECONNRESET || code == EPIPE)
        refuse("nvmeofd closed the connection without answering", outcome_unknown);
    throw Refusal("unreachable", fmt::format("cannot use {}: {}", path, errno_text(code)), {}, code);
}

/// Throws Error, whose code is EAGAIN for a timeout.
std::string exchange_lines(const std::string& path, std::string_view request, double timeout_seconds) {
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.size() >= sizeof address.sun_path) throw_errno(path, ENAMETOOLONG);
    path.copy(address.sun_path, path.size());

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

}  // namespace

Json ask_daemon(const std::string& socket_path, Json request, double timeout_seconds) {
    request["version"] = protocol_version;
    std::string line;
    try {
        line = exchange_lines(socket_path, request.dump() + '\n', timeout_seconds);
    } catch (const Json::type_error&) {
        throw Refusal("usage", "an argument is not valid UTF-8, which the configuration cannot hold");
    } catch (const Error& error) {
        throw_unreachable(socket_path, error.code(), timeout_seconds);
    }
    Json reply = Json::parse(line);
    if (reply.at("ok").get<bool>()) return std::move(reply.at("result"));
    const Json& error = reply.at("error");
    throw Refusal(error.at("code"), error.at("message"), error.value("details", std::vector<std::string>{}));
}

}  // namespace nvmeofd::ctl
