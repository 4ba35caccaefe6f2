#include "volumes/local_server.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include "rpc/unix_socket.hpp"

namespace nvmeofd::volumes {
namespace {

constexpr timeval client_timeout{.tv_sec = 300};

std::string reply_to(const Parts& parts, std::string_view line) {
    try {
        rpc::Arguments arguments = rpc::Arguments::parse(line);
        const std::string command = arguments.required_text("command");
        parts.pools.refresh();
        return rpc::result_reply(run_command(parts, {}, command, arguments));
    } catch (const std::exception& error) {
        return rpc::error_reply(Refusal::from(error));
    }
}

void send_line(const FileDescriptor& connection, std::string line) {
    line += '\n';
    for (std::string_view rest = line; !rest.empty();) {
        const ssize_t sent =
            TEMP_FAILURE_RETRY(send(connection.get(), rest.data(), rest.size(), MSG_NOSIGNAL));
        if (sent < 0) throw_errno("cannot answer");
        rest.remove_prefix(sent);
    }
}

}  // namespace

FileDescriptor listen_locally(const std::string& path) {
    const sockaddr_un address = rpc::unix_address(path);
    if (std::filesystem::is_socket(path)) std::filesystem::remove(path);
    FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    // Nobody can connect before listen(), so the mode that bind() gives it does no harm.
    if (!socket || bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ||
        chmod(path.c_str(), 0600) || listen(socket.get(), SOMAXCONN))
        throw_errno("cannot listen on " + printable(path));
    return socket;
}

void serve_locally(const Parts& parts, const FileDescriptor& connection) {
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
        setsockopt(connection.get(), SOL_SOCKET, option, &client_timeout, sizeof client_timeout);
    if (!rpc::is_trusted_peer(connection.get()))
        return send_line(connection,
                         rpc::error_reply({Refusal::Kind::forbidden, "only root may manage volumes"}));
    std::string input;
    std::array<char, 4096> chunk{};
    for (;;) {
        const size_t end = input.find('\n');
        if (std::min(end, input.size()) > max_request_bytes) {
            return send_line(connection, rpc::error_reply({Refusal::Kind::bad_request,
                                                           "the request is longer than " +
                                                               format_bytes(max_request_bytes)}));
        }
        if (end != std::string::npos) {
            send_line(connection, reply_to(parts, std::string_view(input).substr(0, end)));
            input.erase(0, end + 1);
            continue;
        }
        const ssize_t count = TEMP_FAILURE_RETRY(recv(connection.get(), chunk.data(), chunk.size(), 0));
        if (count == 0 && !input.empty())
            send_line(connection, reply_to(parts, input));  // the last needs no newline
        if (count <= 0) return;
        input.append(chunk.data(), count);
    }
}

}  // namespace nvmeofd::volumes
