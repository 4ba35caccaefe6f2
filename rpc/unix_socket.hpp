#pragma once

#include <sys/un.h>

#include <string>
#include <string_view>

namespace nvmeofd::rpc {

inline constexpr const char* default_socket = "/run/nvmeofd/control.sock";

/// Where the volume service of the daemon with that socket listens.
std::string volume_socket_of(const std::string& control_socket);

/// Throws Error if the path is too long.
sockaddr_un unix_address(const std::string& path);

/// Sends a line, and returns the line that answers it. Throws Error, whose code is EAGAIN for a timeout.
std::string exchange_lines(const std::string& path, std::string_view request, double timeout_seconds);

/// Connects and hangs up, without blocking. That makes systemd start the socket's service.
bool try_connect(const std::string& path);

/// Whether it is root or our own user. A socket's mode enforces that too, unless it was changed.
bool is_trusted_peer(int socket);

}  // namespace nvmeofd::rpc
