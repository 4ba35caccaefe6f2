#include "nvmf/auth/exchange.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <functional>

#include "nvmf/auth/crypto.hpp"
#include "tests/unit/auth/keys.hpp"

namespace nvmeofd::auth {
namespace {

const std::string host_nqn = "nqn.2026-12.io.example:host1";
const std::string subsystem_nqn = "nqn.2026-12.io.example:disks";

class CountingRandom final : public Random {
public:
    explicit CountingRandom(uint8_t first) : next_(first) {}
    void fill(std::span<std::byte> bytes) override {
        for (std::byte& byte : bytes) byte = std::byte{next_++};
    }

private:
    uint8_t next_;
};

Credentials one_way(std::optional<Hash> hash = Hash::sha256, std::optional<Group> group = Group::null) {
    return {Key::parse(test::plain_key), std::nullopt, hash, group};
}

Credentials mutual(std::optional<Hash> hash = Hash::sha256, std::optional<Group> group = Group::null) {
    return {Key::parse(test::plain_key), Key::parse(test::sha384_key), hash, group};
}

std::string hex(Bytes bytes) {
    std::string text;
    for (const std::byte byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned>(byte));
    return text;
}

Message unhex(const std::string& text) {
    Message message(text.size() / 2);
    boost::algorithm::unhex(text, reinterpret_cast<uint8_t*>(message.data()));
    return message;
}

enum Step { negotiate, challenge, reply, success1, success2 };

/// Both sides, with every message kept, and open to change on its way.
struct Conversation {
    Conversation(const Credentials& of_host, const Credentials& of_controller, uint8_t controller_seed = 0,
                 uint8_t host_seed = 128)
        : host_random(host_seed),
          controller_random(controller_seed),
          host(of_host, host_nqn, subsystem_nqn, host_random),
          controller(of_controller, host_nqn, subsystem_nqn, controller_random) {}

    void run(Step step = negotiate, const std::function<void(Message&)>& change = {}) {
        const auto carry = [&](Message message) {
            if (change && messages.size() == static_cast<size_t>(step)) change(message);
            return messages.emplace_back(std::move(message));
        };
        for (std::optional<Message> next = host.start(); next;) {
            controller.receive(carry(*next));
            if (host.state() != State::in_progress) break;
            next = host.receive(carry(controller.reply()));
        }
    }

    bool both(State state) const { return host.state() == state && controller.state() == state; }

    /// The reason code explanation of the closing Failure1 or Failure2.
    int explanation() const { return static_cast<int>(messages.back().at(7)); }

    CountingRandom host_random;
    CountingRandom controller_random;
    HostExchange host;
    ControllerExchange controller;
    std::vector<Message> messages;
};

struct Vector {
    Hash hash;
    Group group;
    uint8_t controller_seed;
    uint8_t host_seed;
    const char* host_response;
    const char* controller_response;
};

/// The first 16 bytes of each response, computed with Python's hmac and pow, and the primes from the
/// formula in RFC 7919.
constexpr std::array vectors{
    Vector{Hash::sha256, Group::null, 0, 128, "09ac9f7a7632c116f4a0fe70bf7ab564",
           "b50b0151e82ff211cc129b8d96f3ea42"},
    Vector{Hash::sha384, Group::null, 0, 128, "aa11bd780f42aa9d0a25fa92b8b6386f",
           "9eefd41269bf9e6557639762d4413091"},
    Vector{Hash::sha512, Group::null, 0, 128, "894fcb7028b659302fc46e9d73e6e1a4",
           "4ecedd35833a14a1843fe25cca4ab75e"},
    Vector{Hash::sha256, Group::ffdhe2048, 0, 128, "2fbf6893a344c5d9a16e0aa67af4efc1",
           "9fd118fc8fee76c648f1e26a7a83f4f3"},
    Vector{Hash::sha384, Group::ffdhe3072, 0, 128, "df5eed8c4bbd19b24e5f1c29c0903014",
           "a05ac05a851b69a75f279aa2e240c045"},
    Vector{Hash::sha512, Group::ffdhe4096, 0, 128, "d9593781bea8ea3b906bbe1e2a105120",
           "6b4f724f360e8fadf3da767dbb5d70a6"},
    Vector{Hash::sha256, Group::ffdhe6144, 0, 128, "d6e33196d8d1c1b2ef7c10ed7a99186c",
           "caf7ecd459a1c294bf8e3bacbf7c32a6"},
    Vector{Hash::sha512, Group::ffdhe8192, 0, 128, "9128949f3e6120b47f38272c4310da16",
           "1dfde6d07c766494f93a25c079d63488"},
    // This shared secret begins with a zero byte, which must be kept.
    Vector{Hash::sha256, Group::ffdhe2048, 48, 128, "e9ad7e44d22c629a7413e0a8f2661e9f",
           "4b7126f4468a657f67e9e9e370695874"},
};

TEST(Exchange, MatchesIndependentVectors) {
    for (const Vector& vector : vectors) {
        Conversation talk(mutual({}, {}), mutual(vector.hash, vector.group), vector.controller_seed,
                          vector.host_seed);
        talk.run();
        ASSERT_TRUE(talk.both(State::succeeded)) << talk.controller.failure() << talk.host.failure();
        EXPECT_EQ(hex(Bytes(talk.messages[reply]).subspan(16, 16)), vector.host_response);
        EXPECT_EQ(hex(Bytes(talk.messages[success1]).subspan(16, 16)), vector.controller_response);
    }
}

TEST(Exchange, AnswersBytesLaidOutAsLinuxSendsThem) {
    CountingRandom random(0);
    ControllerExchange controller(one_way(), host_nqn, subsystem_nqn, random);
    const Message offer = unhex(
        "0000000080810001"
        "01000306"
        "010203" +
        std::string(54, '0') + "000102030405" + std::string(48, '0'));
    EXPECT_TRUE(starts_transaction(offer));
    controller.receive(offer);
    EXPECT_EQ(hex(controller.reply()),
              "01010000808120000100000020212223"
              "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f");

    // One-way, yet with a sequence number.
    const Message answer = unhex(
        "01020000808120000000000007000000"
        "09ac9f7a7632c116f4a0fe70bf7ab564029a8460d41ae68b3e67aacbde5277f6" +
        std::string(64, '0'));
    EXPECT_FALSE(starts_transaction(answer));
    controller.receive(answer);
    EXPECT_EQ(controller.state(), State::in_progress);
    EXPECT_EQ(hex(controller.reply()), "01030000808120000000000000000000" + std::string(64, '0'));
    EXPECT_EQ(controller.state(), State::succeeded);
}

TEST(Exchange, SucceedsWithEveryHashAndGroup) {
    for (const Hash hash : {Hash::sha256, Hash::sha384, Hash::sha512}) {
        for (uint8_t group = 0; group <= static_cast<uint8_t>(Group::ffdhe8192); ++group) {
            Conversation talk(one_way(hash, static_cast<Group>(group)), mutual({}, {}));
            talk.run();
            EXPECT_TRUE(talk.both(State::succeeded)) << talk.controller.failure();
            EXPECT_EQ(talk.messages.size(), 4U);
        }
    }
}

TEST(Exchange, PrefersSha512AndFfdhe2048AndTakesPaddedMessages) {
    Conversation talk(one_way({}, {}), one_way({}, {}));
    talk.run(challenge, [](Message& message) { message.resize(max_message_bytes); });
    EXPECT_TRUE(talk.both(State::succeeded));
    EXPECT_EQ(hex(Bytes(talk.messages[challenge]).subspan(8, 4)), "03010001");
}

TEST(Exchange, RefusesCredentialsThatDisagree) {
    Credentials wrong_host_key = one_way();
    wrong_host_key.host_key = Key::parse(test::sha512_key);
    Credentials wrong_controller_key = mutual();
    wrong_controller_key.controller_key = Key::parse(test::sha512_key);
    const std::vector<std::tuple<Credentials, Credentials, int, std::string>> cases{
        {wrong_host_key, one_way(), 1, "does not match its dhchap_key"},
        {mutual(), wrong_controller_key, 1, "the host refused"},
        {mutual(), one_way(), 1, "no dhchap_ctrl_key"},
        {one_way(Hash::sha384), one_way(), 4, "dhchap_hash"},
        {one_way(), one_way(Hash::sha256, Group::ffdhe2048), 5, "dhchap_group"}};
    for (const auto& [of_host, of_controller, explanation, reason] : cases) {
        Conversation talk(of_host, of_controller);
        talk.run();
        EXPECT_TRUE(talk.both(State::failed)) << reason;
        EXPECT_EQ(talk.explanation(), explanation) << reason;
        EXPECT_NE(talk.controller.failure().find(reason), std::string::npos) << talk.controller.failure();
    }
}

TEST(Exchange, RefusesAReplayedAnswerOnEitherSide) {
    Conversation first(mutual(), mutual());
    first.run();
    Conversation to_controller(mutual(), mutual(), 1, 128);
    to_controller.run(reply, [&](Message& message) { message = first.messages[reply]; });
    EXPECT_TRUE(to_controller.both(State::failed));

    Conversation to_host(mutual(), mutual(), 0, 77);
    to_host.run(success1, [&](Message& message) {
        std::copy(first.messages[success1].begin() + 16, first.messages[success1].end(),
                  message.begin() + 16);
    });
    EXPECT_TRUE(to_host.both(State::failed));
}

TEST(Exchange, RefusesItsOwnChallengeSentBack) {
    Conversation talk(mutual(), mutual());
    talk.run(reply, [&](Message& message) {
        std::copy_n(talk.messages[challenge].begin() + 16, 32, message.begin() + 48);
    });
    EXPECT_EQ(talk.controller.failure(), "the host sent our own challenge back");
    EXPECT_TRUE(talk.both(State::failed));
}

TEST(Exchange, RefusesDowngradesAndMalformedFields) {
    struct Case {
        Step step;
        size_t offset;
        uint8_t value;
        int explanation;
    };
    for (const Case& bad :
         {Case{negotiate, 6, 1, 3}, Case{negotiate, 7, 0, 2}, Case{negotiate, 8, 2, 2},
          Case{negotiate, 10, 31, 6}, Case{negotiate, 11, 255, 6}, Case{challenge, 6, 64, 6},
          Case{challenge, 8, 9, 4}, Case{challenge, 9, 9, 5}, Case{challenge, 10, 4, 6}, Case{reply, 1, 4, 7},
          Case{reply, 4, 0, 6}, Case{reply, 6, 0, 6}, Case{reply, 10, 4, 6}, Case{success1, 6, 0, 1},
          Case{success1, 8, 0, 1}}) {
        Conversation talk(mutual(), mutual());
        talk.run(bad.step, [&](Message& message) { message.at(bad.offset) = std::byte{bad.value}; });
        EXPECT_TRUE(talk.both(State::failed)) << bad.step << " at " << bad.offset;
        EXPECT_EQ(talk.explanation(), bad.explanation) << bad.step << " at " << bad.offset;
    }
}

TEST(Exchange, RefusesEveryTruncation) {
    Conversation whole(mutual(), mutual());
    whole.run();
    for (const Step step : {negotiate, challenge, reply, success1, success2}) {
        for (size_t size = 0; size < whole.messages[step].size(); ++size) {
            Conversation talk(mutual(), mutual());
            talk.run(step, [&](Message& message) { message.resize(size); });
            EXPECT_NE(talk.controller.state(), State::succeeded) << step << " cut to " << size;
            EXPECT_NE(talk.controller.failure(), "");
        }
    }
}

TEST(Exchange, RefusesUnsafePublicValuesOnEitherSide) {
    // 7 is the least quadratic non-residue of ffdhe2048's prime.
    const std::string zeroes(510, '0');
    for (const std::string& value : {zeroes + "00", zeroes + "01", zeroes + "07", std::string(512, 'f')}) {
        for (const Step step : {challenge, reply}) {
            Conversation talk(one_way({}, {}), one_way({}, {}));
            talk.run(step, [&](Message& message) { std::ranges::copy(unhex(value), message.end() - 256); });
            EXPECT_TRUE(talk.both(State::failed));
            EXPECT_EQ(talk.explanation(), 6);
        }
    }
}

TEST(Exchange, RefusesStepsOutOfTurn) {
    Conversation whole(mutual(), mutual());
    whole.run();

    Conversation early(mutual(), mutual());
    EXPECT_EQ(hex(early.controller.reply()), "00f1000000000107");
    EXPECT_EQ(early.controller.state(), State::failed);

    Conversation skipping(mutual(), mutual());
    skipping.run(reply, [&](Message& message) { message = whole.messages[success2]; });
    EXPECT_TRUE(skipping.both(State::failed));

    // A wrong answer gets no second try.
    Conversation guessing(mutual(), mutual());
    guessing.controller.receive(whole.messages[negotiate]);
    guessing.controller.reply();
    Message guess = whole.messages[reply];
    guess[16] ^= std::byte{1};
    guessing.controller.receive(guess);
    guessing.controller.receive(whole.messages[reply]);
    EXPECT_EQ(hex(guessing.controller.reply()), "00f1000080810101");
    EXPECT_EQ(guessing.controller.state(), State::failed);

    whole.controller.receive(whole.messages[success2]);
    EXPECT_EQ(whole.controller.state(), State::failed);
}

}  // namespace
}  // namespace nvmeofd::auth
