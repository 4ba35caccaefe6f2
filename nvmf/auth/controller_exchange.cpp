#include <algorithm>
#include <utility>

#include "nvmf/auth/exchange.hpp"

namespace nvmeofd::auth {
namespace {

ProtocolDescriptor find_dh_hmac_chap(MessageReader& reader, unsigned descriptors) {
    while (descriptors--) {
        const auto offer = reader.take<ProtocolDescriptor>();
        if (offer.protocol != ProtocolDescriptor::dh_hmac_chap) continue;
        if (offer.hash_count > offer.hashes.size() || offer.group_count > offer.groups.size()) {
            throw Refusal(Explanation::incorrect_payload, "the host's offer overruns its descriptor");
        }
        return offer;
    }
    throw Refusal(Explanation::protocol_unusable, "the host does not offer DH-HMAC-CHAP");
}

template <class Id>
Id choose(const std::vector<Id>& usable, std::span<const Id> offered, Explanation explanation,
          const char* reason) {
    const auto choice = std::ranges::find_first_of(usable, offered);
    if (choice == usable.end()) throw Refusal(explanation, reason);
    return *choice;
}

}  // namespace

void ControllerExchange::receive(Bytes payload) {
    if (!failure().empty()) {
        state_ = State::failed;  // the host sent another message instead of fetching Failure1
        return;
    }
    try {
        dispatch(payload);
    } catch (const Error& error) {
        fail(error);
    }
}

Message ControllerExchange::reply() {
    if (outgoing_.empty()) fail(Refusal(Explanation::incorrect_message, "the host asked out of turn"));
    if (!failure().empty()) {
        state_ = State::failed;
        return outgoing_;
    }
    proven_ = awaited_ != MessageId::reply;
    if (!awaited_) state_ = State::succeeded;
    return std::exchange(outgoing_, {});
}

void ControllerExchange::fail(const Error& error) {
    // The first reason is the one worth logging.
    outgoing_ = refuse(MessageId::failure1, failure().empty() ? error : Error(failure()));
    if (proven_) state_ = State::failed;  // the host fetches nothing after Success1
}

void ControllerExchange::dispatch(Bytes payload) {
    const auto received = MessageReader(payload).take<Header>();
    if (awaited_ == MessageId::negotiate) transaction_id_ = received.transaction;
    if (received.is(MessageId::failure2)) return note_peer_failure(Role::host, payload);
    if (!awaited_ || !outgoing_.empty()) {
        throw Refusal(Explanation::incorrect_message, "the host sent a message out of turn");
    }
    const MessageId id = *awaited_;
    awaited_.reset();
    expect(received, id);
    if (id == MessageId::negotiate) {
        negotiate(MessageReader(payload));
        challenge_host();
    } else if (id == MessageId::reply) {
        verify_host(MessageReader(payload));
    } else {
        MessageReader(payload).take<Success2>();
        state_ = State::succeeded;
    }
}

void ControllerExchange::negotiate(MessageReader reader) {
    const auto message = reader.take<Negotiate>();
    if (message.secure_channel) {
        throw Refusal(Explanation::concatenation_mismatch, "the host asks for TLS, which RDMA lacks");
    }
    const ProtocolDescriptor offer = find_dh_hmac_chap(reader, message.descriptors);
    hash_ = choose(usable_hashes(), {offer.hashes.data(), offer.hash_count}, Explanation::hash_unusable,
                   "the host offers no hash that dhchap_hash allows");
    group_ = choose(usable_groups(), {offer.groups.data(), offer.group_count}, Explanation::group_unusable,
                    "the host offers no group that dhchap_group allows");
}

void ControllerExchange::challenge_host() {
    nonce_ = make_nonce();
    std::vector<std::byte> public_value;
    if (group_ != Group::null) public_value = key_pair_.emplace(group_, random_).public_value();
    const Challenge challenge{.header = header(MessageId::challenge),
                              .hash_length = static_cast<uint8_t>(nonce_.value.size()),
                              .hash = hash_,
                              .group = group_,
                              .public_value_length = static_cast<uint16_t>(public_value.size()),
                              .sequence = nonce_.sequence};
    outgoing_ = join({bytes_of(challenge), nonce_.value, public_value});
    awaited_ = MessageId::reply;
}

void ControllerExchange::verify_host(MessageReader reader) {
    const auto message = reader.take<Reply>();
    expect_lengths(message.hash_length, message.public_value_length);
    const Bytes answer = reader.take(message.hash_length);
    const Nonce host_nonce{join({reader.take(message.hash_length)}), message.sequence};
    if (key_pair_) agree(*key_pair_, reader.take(message.public_value_length));
    key_pair_.reset();
    if (!equal_in_constant_time(answer, response(Role::host, credentials_.host_key, nonce_))) {
        throw Refusal(Explanation::failed, "the host's secret does not match its dhchap_key");
    }

    // Linux fills in a sequence number either way, so only the flag tells one-way from mutual.
    const bool mutual = message.challenge_valid & 1;
    const Secret proof = mutual ? prove_controller(host_nonce) : Secret(message.hash_length);
    const Success1 success{
        .header = header(MessageId::success1), .hash_length = message.hash_length, .response_valid = mutual};
    outgoing_ = join({bytes_of(success), proof});
    if (mutual) awaited_ = MessageId::success2;
}

Secret ControllerExchange::prove_controller(const Nonce& host_nonce) const {
    if (!credentials_.controller_key) {
        throw Refusal(Explanation::failed,
                      "the host asks for mutual authentication, but has no dhchap_ctrl_key here");
    }
    if (host_nonce.value == nonce_.value) {
        throw Refusal(Explanation::failed, "the host sent our own challenge back");
    }
    return response(Role::controller, *credentials_.controller_key, host_nonce);
}

bool starts_transaction(Bytes payload) {
    return payload.size() >= sizeof(Header) && MessageReader(payload).take<Header>().is(MessageId::negotiate);
}

}  // namespace nvmeofd::auth
