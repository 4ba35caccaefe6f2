#pragma once

#include <memory>
#include <vector>

#include "core/random.hpp"
#include "nvmf/auth/key.hpp"

/// DH-HMAC-CHAP (NVMe Base Specification 2.0, section 8.13.5) as two state machines over message
/// bytes. One object is one transaction on one queue. Neither throws on what a peer sends.
///
/// Diffie-Hellman takes milliseconds: keep these calls off a poller. An object may move between
/// threads, but only one may use it at a time.
namespace nvmeofd::auth {

/// The SECP, SPSP0 and SPSP1 fields of Authentication Send and Receive.
inline constexpr uint8_t security_protocol = 0xE9;
inline constexpr uint8_t protocol_specific = 0x01;

/// No message is longer, so this is also the allocation length for an Authentication Receive.
inline constexpr size_t max_message_bytes = 4096;

using Message = std::vector<std::byte>;

enum class State { in_progress, succeeded, failed };

/// Whether an Authentication Send carries a Negotiate, which needs a new ControllerExchange.
bool starts_transaction(std::span<const std::byte> payload);

/// The target's side. Both commands complete successfully whatever the outcome: a refusal reaches
/// the host as the Failure1 message that reply() returns.
class ControllerExchange {
public:
    ControllerExchange(const Credentials& credentials, std::string host_nqn, std::string subsystem_nqn,
                       Random& random);
    ControllerExchange(ControllerExchange&&) noexcept;
    ControllerExchange& operator=(ControllerExchange&&) noexcept;
    ~ControllerExchange();

    /// Takes the payload of an Authentication Send. All the slow work happens here.
    void receive(std::span<const std::byte> payload);

    /// The payload of an Authentication Receive, to be padded with zeroes. It only copies.
    Message reply();

    /// It leaves in_progress with the transaction's last message: once Success1 (one-way) or Failure1
    /// has been fetched, or Success2 or Failure2 has arrived. So the queue may be closed as soon as the
    /// command that brought `failed` has completed. A message out of turn after success fails it too.
    State state() const;

    /// Why it was refused, for the log; empty until then. It is set before Failure1 is fetched.
    const std::string& failure() const;

private:
    class Transaction;
    std::unique_ptr<Transaction> transaction_;
};

/// The initiator's side; it asks for mutual authentication when it has a controller key.
///
///     std::optional<Message> next = exchange.start();
///     while (next) {
///         authentication_send(*next);
///         if (exchange.state() != State::in_progress) break;
///         next = exchange.receive(authentication_receive());
///     }
class HostExchange {
public:
    HostExchange(const Credentials& credentials, std::string host_nqn, std::string subsystem_nqn,
                 Random& random);
    HostExchange(HostExchange&&) noexcept;
    HostExchange& operator=(HostExchange&&) noexcept;
    ~HostExchange();

    /// The Negotiate message.
    Message start();

    /// Takes the payload of an Authentication Receive, padded or not. Returns what to send next.
    std::optional<Message> receive(std::span<const std::byte> payload);

    State state() const;
    const std::string& failure() const;

private:
    class Transaction;
    std::unique_ptr<Transaction> transaction_;
};

}  // namespace nvmeofd::auth
