#include "ctl/client.hpp"

#include <fmt/format.h>

#include "rpc/arguments.hpp"
#include "rpc/unix_socket.hpp"

namespace nvmeofd::ctl {
namespace {

[[noreturn]] void throw_unreachable(std::string_view program, const std::string& path, int code,
                                    double timeout_seconds) {
    const auto refuse = [code](const std::string& message, std::string advice) {
        throw Refusal("unreachable", message, {std::move(advice)}, code);
    };
    const char* outcome_unknown = "A change may still take effect; repeating the command is safe.";
    if (code == ENOENT || code == ECONNREFUSED) {
        refuse(fmt::format("{} is not running: nothing listens on {}", program, path),
               "Start it with `systemctl start nvmeofd`, or name its socket with --socket.");
    }
    if (code == EACCES || code == EPERM) {
        refuse(fmt::format("no permission to use {}", path), "Run this as root, for instance with sudo.");
    }
    if (code == EAGAIN)
        refuse(fmt::format("{} did not answer in {} s", program, timeout_seconds), outcome_unknown);
    if (code == ECONNRESET || code == EPIPE)
        refuse(fmt::format("{} closed the connection without answering", program), outcome_unknown);
    throw Refusal("unreachable", fmt::format("cannot use {}: {}", path, errno_text(code)), {}, code);
}

Json ask_program(std::string_view program, const std::string& socket_path, Json request,
                 double timeout_seconds) {
    request["version"] = rpc::protocol_version;
    std::string line;
    try {
        line = rpc::exchange_lines(socket_path, request.dump() + '\n', timeout_seconds);
    } catch (const Json::type_error&) {
        throw Refusal("usage", "an argument is not valid UTF-8, which the configuration cannot hold");
    } catch (const Error& error) {
        throw_unreachable(program, socket_path, error.code(), timeout_seconds);
    }
    Json reply = Json::parse(line);
    if (reply.at("ok").get<bool>()) return std::move(reply.at("result"));
    const Json& error = reply.at("error");
    throw Refusal(error.at("code"), error.at("message"), error.value("details", std::vector<std::string>{}));
}

}  // namespace

Json ask_daemon(const std::string& socket_path, Json request, double timeout_seconds) {
    return ask_program("nvmeofd", socket_path, std::move(request), timeout_seconds);
}

Json ask_volume_service(const std::string& socket_path, Json request, double timeout_seconds) {
    return ask_program("nvmeofd-volumes", rpc::volume_socket_of(socket_path), std::move(request),
                       timeout_seconds);
}

}  // namespace nvmeofd::ctl
