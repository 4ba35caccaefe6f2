#pragma once

#include <boost/endian/arithmetic.hpp>
#include <cstring>

#include "core/error.hpp"
#include "nvmf/auth/crypto.hpp"

/// What the two sides of an exchange share: the messages, and how a response is computed.
namespace nvmeofd::auth {

using Message = std::vector<std::byte>;

enum class State { in_progress, succeeded, failed };

using Le16 = boost::endian::little_uint16_t;
using Le32 = boost::endian::little_uint32_t;

/// AUTH_TYPE in the high byte, AUTH_ID in the low.
enum class MessageId : uint16_t {
    negotiate = 0x0000,
    failure2 = 0x00F0,
    failure1 = 0x00F1,
    challenge = 0x0101,
    reply = 0x0102,
    success1 = 0x0103,
    success2 = 0x0104,
};

enum class Explanation : uint8_t {
    failed = 1,
    protocol_unusable,
    concatenation_mismatch,
    hash_unusable,
    group_unusable,
    incorrect_payload,
    incorrect_message,
};

struct Header {
    boost::endian::big_uint16_t id;
    Le16 reserved;
    Le16 transaction;

    bool is(MessageId expected) const { return id == static_cast<uint16_t>(expected); }
};

/// Followed by `descriptors` times ProtocolDescriptor.
struct Negotiate {
    Header header;
    uint8_t secure_channel;
    uint8_t descriptors;
};

struct ProtocolDescriptor {
    static constexpr uint8_t dh_hmac_chap = 1;

    uint8_t protocol;
    uint8_t reserved;
    uint8_t hash_count;
    uint8_t group_count;
    std::array<Hash, 30> hashes;
    std::array<Group, 30> groups;
};

/// Followed by the challenge and the controller's public value.
struct Challenge {
    Header header;
    uint8_t hash_length;
    uint8_t reserved;
    Hash hash;
    Group group;
    Le16 public_value_length;
    Le32 sequence;
};

/// Followed by the response, the host's challenge (zeroes unless it is valid) and its public value.
struct Reply {
    Header header;
    uint8_t hash_length;
    uint8_t reserved;
    uint8_t challenge_valid;
    uint8_t reserved_too;
    Le16 public_value_length;
    Le32 sequence;
};

/// Followed by the controller's response, if that is valid.
struct Success1 {
    Header header;
    uint8_t hash_length;
    uint8_t reserved;
    uint8_t response_valid;
    std::array<uint8_t, 7> padding;
};

struct Success2 {
    Header header;
    std::array<uint8_t, 10> reserved;
};

struct Failure {
    Header header;
    uint8_t reason;
    Explanation explanation;
};

static_assert(sizeof(Negotiate) == 8 && sizeof(ProtocolDescriptor) == 64 && sizeof(Challenge) == 16 &&
              sizeof(Reply) == 16 && sizeof(Success1) == 16 && sizeof(Success2) == 16 &&
              sizeof(Failure) == 8);

/// Ends a transaction because of what the peer sent.
class Refusal : public Error {
public:
    Refusal(Explanation explanation, const std::string& reason)
        : Error(reason, static_cast<int>(explanation)) {}
};

/// Takes a message apart from the front. Throws Refusal when it runs out.
class MessageReader {
public:
    explicit MessageReader(Bytes payload) : rest_(payload) {}

    Bytes take(size_t size);

    template <class Layout>
    Layout take() {
        Layout layout;
        std::memcpy(&layout, take(sizeof layout).data(), sizeof layout);
        return layout;
    }

private:
    Bytes rest_;
};

template <class Layout>
Bytes bytes_of(const Layout& layout) {
    return std::as_bytes(std::span(&layout, 1));
}

Message join(std::initializer_list<Bytes> parts);

enum class Role { host, controller };

/// A challenge value with its sequence number.
struct Nonce {
    std::vector<std::byte> value;
    uint32_t sequence = 0;
};

/// The state of a transaction that both sides keep.
class Session {
public:
    Session(const Credentials& credentials, std::string host_nqn, std::string subsystem_nqn, Random& random)
        : credentials_(credentials),
          random_(random),
          host_nqn_(std::move(host_nqn)),
          subsystem_nqn_(std::move(subsystem_nqn)) {}

    /// A controller leaves in_progress with the last message: once Success1 (one-way) or Failure1
    /// has been fetched, or Success2 or Failure2 has arrived. So the queue may be closed as soon as the
    /// command that brought `failed` has completed. A message out of turn after success fails it too.
    State state() const { return state_; }

    /// Why it was refused, for the log; empty until then. It is set before Failure1 is fetched.
    const std::string& failure() const { return failure_; }

protected:
    Header header(MessageId id) const { return {static_cast<uint16_t>(id), 0, transaction_id_}; }
    Nonce make_nonce();

    /// Each throws Refusal.
    void expect(const Header& received, MessageId id) const;
    void expect_lengths(size_t hash_length, size_t public_value_length) const;
    void agree(const DiffieHellman& own, Bytes peer_value);

    /// What `prover` answers to the other side's challenge.
    Secret response(Role prover, const Key& key, const Nonce& nonce) const;

    /// Records why, and returns the message that tells the peer.
    Message refuse(MessageId id, const Error& error);
    void note_peer_failure(Role peer, Bytes payload);

    /// What the credentials allow, the most preferred first.
    std::vector<Hash> usable_hashes() const;
    std::vector<Group> usable_groups() const;

    Credentials credentials_;
    Random& random_;
    State state_ = State::in_progress;
    uint16_t transaction_id_ = 0;
    Hash hash_ = Hash::sha256;
    Group group_ = Group::null;

private:
    std::string host_nqn_;
    std::string subsystem_nqn_;
    std::string failure_;
    Secret session_key_;
};

}  // namespace nvmeofd::auth
