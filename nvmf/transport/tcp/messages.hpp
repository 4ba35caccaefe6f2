#pragma once

#include "core/error.hpp"
#include "nvmf/auth/tls_session.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/transport/connection_table.hpp"
#include "nvmf/transport/saved_connections.hpp"

/// What the listener and the pollers tell each other. Only a connection's first command says which poller it
/// belongs on, so the listener keeps the socket until then. From there on the poller owns it.
///
///     listener                                 poller
///     accepts; TLS; ICReq; a header   adopt ->
///                                  <- identified, admitted
///                                     close ->     (or the poller decides to)
///                                  <- closing      takes no more commands, and drops unread input
///                                  <- forgotten    the socket is closed
///
/// The poller's half of the connection exists until its last command has left the disk.
namespace nvmeofd::transport::tcp {

using ConnectionNumber = uint64_t;

/// How long a host gets to read a termination request. Closing a socket that has unread input resets it,
/// which can destroy what was sent last.
inline constexpr std::chrono::seconds time_to_read_termination{1};

/// Takes the place of Connect, for a connection of an earlier process.
struct Resumption {
    std::shared_ptr<target::Subsystem> subsystem;
    std::shared_ptr<target::Controller> controller;
    std::shared_ptr<const target::SavedController> saved_controller;
    target::SavedQueue queue;
    std::vector<SavedCapsule> capsules;
    Time expiry;
};

struct ConnectionSetup {
    target::QueueOrigin origin;
    net::Socket socket;
    spec::tcp::Framing framing;
    std::unique_ptr<auth::TlsSession> tls;
    std::vector<std::byte> input;  ///< what has been read after the ICReq, and decrypted
    std::optional<Resumption> resumption;
};

/// What is left of a connected queue when its process stops.
struct StoppedConnection {
    target::PortId port = 0;
    std::string subsystem;
    uint16_t controller_id = 0;
    std::optional<SavedConnection> saved;               ///< nothing if it had to be closed
    std::optional<target::SavedController> controller;  ///< with a saved admin queue
};

/// The messages from a poller to the listener. They run on the listener's thread.
class GroupOwner {
public:
    virtual ~GroupOwner() = default;

    virtual void identified(ConnectionNumber connection, const Identification& who) = 0;  ///< after Connect
    virtual void admitted(ConnectionNumber connection) = 0;  ///< after any authentication
    virtual void closing(ConnectionNumber connection, const target::CloseReason& reason) = 0;
    virtual void forgotten(ConnectionNumber connection) = 0;
};

/// Why a socket ended with the errno value `error`, or with none.
inline target::CloseReason reason_for(int error) {
    if (error == 0 || error == ECONNRESET || error == EPIPE)
        return {target::CloseCode::host_disconnected, ""};
    return {target::CloseCode::transport_error, errno_text(error)};
}

}  // namespace nvmeofd::transport::tcp
