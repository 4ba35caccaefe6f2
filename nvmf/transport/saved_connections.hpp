#pragma once

#include "net/socket.hpp"
#include "nvmf/spec/tcp.hpp"
#include "nvmf/target/saved_controller.hpp"

/// The TCP connections that a process which stops hands to the next. docs/tcp.md has the rules.
namespace nvmeofd::transport {

/// A command that has been taken from the socket, and has not run.
struct SavedCapsule {
    spec::Command command;
    std::vector<std::byte> data;
};

/// It is between two PDUs in both directions. Its `capsules` come before what is still in the socket.
struct SavedConnection {
    net::Socket socket;
    spec::tcp::Framing framing;
    target::SavedQueue queue;
    std::vector<SavedCapsule> capsules;
};

struct SavedAssociation {
    Endpoint listener;
    target::SavedController controller;
    std::vector<SavedConnection> connections;  ///< the admin queue's is first

    /// Closes the connections for their host to see, although a service manager may still hold them.
    void shut_down() const {
        for (const SavedConnection& connection : connections) connection.socket.shut_down();
    }
};

struct SavedConnections {
    /// After this long a host may have given up on its commands, and written newer data by another path.
    static constexpr std::chrono::seconds lifetime{2};

    Time saved_at;  ///< when the process stopped running commands
    std::vector<SavedAssociation> associations;

    Time expiry() const { return saved_at + lifetime; }
};

}  // namespace nvmeofd::transport
