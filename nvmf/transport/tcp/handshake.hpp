#pragma once

#include "nvmf/transport/tcp/messages.hpp"

namespace nvmeofd::transport::tcp {

/// A new connection on the listener thread: TLS if the host starts it, ICReq and ICResp, and the header of
/// the first command, which says what queue it is.
class Handshake {
public:
    /// `done` and `forgotten` may destroy the handshake, and nothing follows them.
    struct Events {
        /// The setup has the socket and what was agreed on it. Of its origin it has the queue and the TLS
        /// proof.
        std::function<void(ConnectionSetup)> done;
        std::function<void(const target::CloseReason&)> closing;
        std::function<void()> forgotten;
    };

    /// Throws Error.
    Handshake(Poller& poller, target::Target& target, net::Socket socket, Tls tls, Events events);

private:
    void read();

    /// These three throw Error for a failure of TLS or of the socket. They return whether to go on.
    bool take_first_bytes();
    bool decrypt(std::span<const std::byte> records);
    bool initialize();

    auth::Psk find_key(std::string_view identity);
    void send(std::span<const std::byte> plain);
    void flush_tls();
    void finish();
    void terminate(const spec::tcp::Violation& violation);
    void fail(const target::CloseReason& reason, bool lingers);
    void expire();

    target::Target& target_;
    const Tls tls_mode_;
    const Events events_;
    ConnectionSetup setup_;
    std::optional<Watch> watch_;
    Timer deadline_;
    size_t received_ = 0;
    bool identified_protocol_ = false;
    bool initialized_ = false;
    bool failed_ = false;
};

}  // namespace nvmeofd::transport::tcp
