#include <algorithm>

#include "nvmf/auth/exchange.hpp"

namespace nvmeofd::auth {

Message HostExchange::start() {
    transaction_id_ = random_.make<uint16_t>();
    const std::vector<Hash> hashes = usable_hashes();
    const std::vector<Group> groups = usable_groups();
    ProtocolDescriptor offer{.protocol = ProtocolDescriptor::dh_hmac_chap,
                             .hash_count = static_cast<uint8_t>(hashes.size()),
                             .group_count = static_cast<uint8_t>(groups.size())};
    std::ranges::copy(hashes, offer.hashes.begin());
    std::ranges::copy(groups, offer.groups.begin());
    return join(
        {bytes_of(Negotiate{.header = header(MessageId::negotiate), .descriptors = 1}), bytes_of(offer)});
}

std::optional<Message> HostExchange::receive(Bytes payload) {
    if (state_ != State::in_progress) return std::nullopt;
    try {
        const auto received = MessageReader(payload).take<Header>();
        if (received.is(MessageId::failure1)) {
            note_peer_failure(Role::controller, payload);
            return std::nullopt;
        }
        expect(received, awaited_);
        if (awaited_ == MessageId::challenge) return answer_challenge(MessageReader(payload));
        return verify_controller(MessageReader(payload));
    } catch (const Error& error) {
        state_ = State::failed;
        return refuse(MessageId::failure2, error);
    }
}

void HostExchange::adopt_choices(const Challenge& challenge) {
    if (!std::ranges::count(usable_hashes(), challenge.hash)) {
        throw Refusal(Explanation::hash_unusable, "the controller chose a hash that was not offered");
    }
    if (!std::ranges::count(usable_groups(), challenge.group)) {
        throw Refusal(Explanation::group_unusable, "the controller chose a group that was not offered");
    }
    hash_ = challenge.hash;
    group_ = challenge.group;
    expect_lengths(challenge.hash_length, challenge.public_value_length);
}

Message HostExchange::answer_challenge(MessageReader reader) {
    const auto challenge = reader.take<Challenge>();
    adopt_choices(challenge);
    const Nonce controller_nonce{join({reader.take(challenge.hash_length)}), challenge.sequence};
    std::vector<std::byte> public_value;
    if (group_ != Group::null) {
        const DiffieHellman key_pair(group_, random_);
        agree(key_pair, reader.take(challenge.public_value_length));
        public_value = key_pair.public_value();
    }

    const bool mutual = credentials_.controller_key.has_value();
    nonce_ = mutual ? make_nonce() : Nonce{std::vector<std::byte>(challenge.hash_length)};
    const Reply reply{.header = header(MessageId::reply),
                      .hash_length = challenge.hash_length,
                      .challenge_valid = mutual,
                      .public_value_length = challenge.public_value_length,
                      .sequence = nonce_.sequence};
    awaited_ = MessageId::success1;
    return join({bytes_of(reply), response(Role::host, credentials_.host_key, controller_nonce), nonce_.value,
                 public_value});
}

std::optional<Message> HostExchange::verify_controller(MessageReader reader) {
    const auto success = reader.take<Success1>();
    if (!credentials_.controller_key) {
        state_ = State::succeeded;
        return std::nullopt;
    }
    const Secret expected = response(Role::controller, *credentials_.controller_key, nonce_);
    if (!(success.response_valid & 1) ||
        !equal_in_constant_time(reader.take(success.hash_length), expected)) {
        throw Refusal(Explanation::failed, "the controller did not prove that it has the controller key");
    }
    state_ = State::succeeded;
    return join({bytes_of(Success2{header(MessageId::success2)})});
}

}  // namespace nvmeofd::auth
