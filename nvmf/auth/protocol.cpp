#include "nvmf/auth/protocol.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace nvmeofd::auth {
namespace {

Bytes text_bytes(std::string_view text) {
    return std::as_bytes(std::span(text));
}

std::string_view explanation_text(Explanation explanation) {
    switch (explanation) {
    case Explanation::failed: return "the keys do not match";
    case Explanation::protocol_unusable: return "no usable protocol";
    case Explanation::concatenation_mismatch: return "it disagrees about a secure channel";
    case Explanation::hash_unusable: return "no usable hash";
    case Explanation::group_unusable: return "no usable Diffie-Hellman group";
    case Explanation::incorrect_payload: return "a malformed message";
    case Explanation::incorrect_message: return "a message out of turn";
    }
    return "no known reason";
}

}  // namespace

Bytes MessageReader::take(size_t size) {
    if (size > rest_.size()) throw Refusal(Explanation::incorrect_payload, "a message was cut short");
    const Bytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
}

Message join(std::initializer_list<Bytes> parts) {
    Message message;
    for (const Bytes part : parts) message.insert(message.end(), part.begin(), part.end());
    return message;
}

Nonce Session::make_nonce() {
    Nonce nonce{std::vector<std::byte>(digest_bytes(hash_))};
    random_.fill(nonce.value);
    nonce.sequence = std::max(random_.make<uint32_t>(), 1U);  // 0 is reserved
    return nonce;
}

void Session::expect(const Header& received, MessageId id) const {
    if (!received.is(id)) throw Refusal(Explanation::incorrect_message, "a message came out of turn");
    if (received.transaction != transaction_id_) {
        throw Refusal(Explanation::incorrect_payload, "a message belongs to another transaction");
    }
}

void Session::expect_lengths(size_t hash_length, size_t public_value_length) const {
    if (hash_length != digest_bytes(hash_) || public_value_length != public_value_bytes(group_)) {
        throw Refusal(Explanation::incorrect_payload, "a message's lengths do not fit the hash and group");
    }
}

void Session::agree(const DiffieHellman& own, Bytes peer_value) {
    const std::optional<Secret> shared = own.shared_secret(peer_value);
    if (!shared) throw Refusal(Explanation::incorrect_payload, "the peer's Diffie-Hellman value is unsafe");
    session_key_ = digest(hash_, *shared);
}

Secret Session::response(Role prover, const Key& key, const Nonce& nonce) const {
    const bool host = prover == Role::host;
    const Bytes own_nqn = text_bytes(host ? host_nqn_ : subsystem_nqn_);
    const Bytes other_nqn = text_bytes(host ? subsystem_nqn_ : host_nqn_);

    Secret augmented;
    Bytes challenge = nonce.value;
    if (group_ != Group::null) challenge = augmented = hmac(hash_, session_key_, challenge);

    Secret transformed;
    Bytes secret = key.secret();
    if (const auto transform = key.transform()) {
        secret = transformed = hmac(*transform, secret, join({own_nqn, text_bytes("NVMe-over-Fabrics")}));
    }

    // The first zero is SC_C: no secure channel follows.
    constexpr std::byte zero{};
    return hmac(
        hash_, secret,
        join({challenge, bytes_of(Le32(nonce.sequence)), bytes_of(Le16(transaction_id_)), bytes_of(zero),
              text_bytes(host ? "HostHost" : "Controller"), own_nqn, bytes_of(zero), other_nqn}));
}

Message Session::refuse(MessageId id, const Error& error) {
    failure_ = error.what();
    constexpr uint8_t authentication_failure = 1;
    const auto explanation = error.code() ? static_cast<Explanation>(error.code()) : Explanation::failed;
    return join({bytes_of(Failure{header(id), authentication_failure, explanation})});
}

void Session::note_peer_failure(Role peer, Bytes payload) {
    failure_ = fmt::format("the {} refused: {}", peer == Role::host ? "host" : "controller",
                           explanation_text(MessageReader(payload).take<Failure>().explanation));
    state_ = State::failed;
}

std::vector<Hash> Session::usable_hashes() const {
    if (credentials_.hash) return {*credentials_.hash};
    return {Hash::sha512, Hash::sha384, Hash::sha256};
}

std::vector<Group> Session::usable_groups() const {
    if (credentials_.group) return {*credentials_.group};
    using enum Group;
    return {ffdhe2048, ffdhe3072, ffdhe4096, ffdhe6144, ffdhe8192, null};
}

}  // namespace nvmeofd::auth
