#pragma once

#include <filesystem>

#include "daemon/protocol/protocol.hpp"
#include "daemon/sockets/event_loop.hpp"

namespace nvmeofd::sockets {

/// The Unix socket that nvmeofctl talks to.
class ControlSocket {
public:
    using Handler = std::function<void(std::string_view request, const protocol::Reply&)>;

    /// Takes the place of a socket that a dead daemon left. Throws Error.
    ControlSocket(EventLoop& loop, std::filesystem::path path, Handler handler);
    ControlSocket(const ControlSocket&) = delete;
    ControlSocket& operator=(const ControlSocket&) = delete;

    /// Removes the socket. Requests that are under way are still answered.
    ~ControlSocket();

    /// Starts accepting. Clients that connect earlier wait in the backlog.
    void open();

private:
    struct Listener;

    const std::filesystem::path path_;
    std::shared_ptr<Listener> listener_;
};

}  // namespace nvmeofd::sockets
