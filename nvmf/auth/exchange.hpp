#pragma once

#include "nvmf/auth/protocol.hpp"

/// DH-HMAC-CHAP (NVMe Base Specification 2.0, section 8.13.5) as two state machines over message
/// bytes. One object is one transaction on one queue. Neither throws on what a peer sends.
///
/// Diffie-Hellman takes milliseconds: keep these calls off a poller. An object may move between
/// threads, but only one may use it at a time.
namespace nvmeofd::auth {

/// No message is longer, so this is also the allocation length for an Authentication Receive.
inline constexpr size_t max_message_bytes = 4096;

/// Whether an Authentication Send carries a Negotiate, which needs a new ControllerExchange.
bool starts_transaction(Bytes payload);

/// The target's side. Both commands complete successfully whatever the outcome: a refusal reaches
/// the host as the Failure1 message that reply() returns.
class ControllerExchange : public Session {
public:
    using Session::Session;

    /// Takes the payload of an Authentication Send. All the slow work happens here.
    void receive(Bytes payload);

    /// The payload of an Authentication Receive, to be padded with zeroes. It only copies.
    Message reply();

private:
    void fail(const Error& error);
    void dispatch(Bytes payload);
    void negotiate(MessageReader reader);
    void challenge_host();
    void verify_host(MessageReader reader);
    Secret prove_controller(const Nonce& host_nonce) const;

    /// What the host sends next, once it has fetched `outgoing_`.
    std::optional<MessageId> awaited_ = MessageId::negotiate;
    Message outgoing_;
    bool proven_ = false;  ///< Success1 has been fetched
    Nonce nonce_;
    std::optional<DiffieHellman> key_pair_;
};

/// The initiator's side; it asks for mutual authentication when it has a controller key.
///
///     std::optional<Message> next = exchange.start();
///     while (next) {
///         authentication_send(*next);
///         if (exchange.state() != State::in_progress) break;
///         next = exchange.receive(authentication_receive());
///     }
class HostExchange : public Session {
public:
    using Session::Session;

    /// The Negotiate message.
    Message start();

    /// Takes the payload of an Authentication Receive, padded or not. Returns what to send next.
    std::optional<Message> receive(Bytes payload);

private:
    void adopt_choices(const Challenge& challenge);
    Message answer_challenge(MessageReader reader);
    std::optional<Message> verify_controller(MessageReader reader);

    MessageId awaited_ = MessageId::challenge;
    Nonce nonce_;
};

}  // namespace nvmeofd::auth
