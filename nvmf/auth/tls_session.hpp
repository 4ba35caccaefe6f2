#pragma once

#include <functional>
#include <memory>

#include "nvmf/auth/tls_key.hpp"

struct ssl_st;

namespace nvmeofd::auth {

/// One side of a TLS 1.3 connection with a pre-shared key. It turns bytes into bytes, and touches no socket.
/// One thread at a time may use it. After an Error only output() is of use, which may hold an alert.
///
/// It sends no session ticket, starts no KeyUpdate and sends no close_notify: Linux's initiator takes each as
/// an error.
class TlsSession {
public:
    /// The first byte that a TLS client sends. That of an ICReq is 0.
    static constexpr std::byte first_byte{0x16};
    static constexpr size_t record_bytes = 16384;

    /// Returns the key for an identity that a client offers, or throws Error with the reason to refuse it.
    using FindKey = std::function<Psk(std::string_view identity)>;

    /// A server. `find_key` is called only within shake_hands().
    explicit TlsSession(FindKey find_key);

    /// A client.
    explicit TlsSession(Psk psk);

    TlsSession(const TlsSession&) = delete;
    TlsSession& operator=(const TlsSession&) = delete;
    ~TlsSession();

    /// Uses what it can of `input`, and removes that. Returns whether the handshake is complete.
    bool shake_hands(Bytes& input);

    /// The same after the handshake. Returns how much of `plain` it has filled, and 0 once `input` is used
    /// up. Throws an Error with the code ECONNRESET if the peer has closed the session.
    size_t decrypt(Bytes& input, std::span<std::byte> plain);

    /// Adds records to output().
    void encrypt(Bytes plain);

    /// What has to be sent, until sent() says that it has been.
    Bytes output() const { return Bytes(output_).subspan(output_sent_); }
    void sent(size_t bytes);

    /// Frees the room for output, unless some is waiting.
    void trim();

private:
    struct Callbacks;
    struct Free {
        void operator()(ssl_st* ssl) const;
    };

    void create(bool is_server);

    /// Throws unless OpenSSL's `result` only means that it needs more input.
    void expect_more_input(int result);

    FindKey find_key_;
    bool awaits_identity_ = false;
    std::optional<Psk> psk_;  ///< a client's, until the handshake is complete
    std::string refusal_;
    Bytes* input_ = nullptr;  ///< during a call that takes input
    std::vector<std::byte> output_;
    size_t output_sent_ = 0;
    std::unique_ptr<ssl_st, Free> ssl_;
};

}  // namespace nvmeofd::auth
