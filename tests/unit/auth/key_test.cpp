#include "nvmf/auth/key.hpp"

#include <gtest/gtest.h>

#include "core/error.hpp"
#include "tests/unit/auth/keys.hpp"

namespace nvmeofd::auth {
namespace {

TEST(Key, ReadsAllThreeLengthsAndWritesThemBack) {
    EXPECT_EQ(Key::parse(test::plain_key).secret().size(), 32U);
    EXPECT_EQ(Key::parse(test::plain_key).secret()[31], std::byte{31});
    EXPECT_EQ(Key::parse(test::plain_key).transform(), std::nullopt);
    EXPECT_EQ(Key::parse(test::sha384_key).secret().size(), 48U);
    EXPECT_EQ(Key::parse(test::sha512_key).transform(), Hash::sha512);
    for (const std::string& text : {test::plain_key, test::sha384_key, test::sha512_key}) {
        EXPECT_EQ(Key::parse(" " + text + "\r\n").reveal(), text);
        EXPECT_EQ(Key::parse(text.substr(0, text.size() - 1)).reveal(), text);
    }
}

TEST(Key, DiffersBySecretAndByTransform) {
    EXPECT_EQ(Key::parse(test::plain_key), Key::parse(test::plain_key));
    EXPECT_NE(Key::parse(test::plain_key), Key::parse(test::sha384_key));
    EXPECT_NE(Key::parse(test::plain_key), Key::parse(std::string(test::plain_key).replace(8, 1, "1")));
}

TEST(Key, RefusesDamageWithoutRepeatingIt) {
    std::vector<std::string> damaged{
        "DHHC-1:00:====:", "DHHC-1:00:AA==:", test::sha512_key + test::sha512_key};
    for (size_t index = 0; index + 1 < test::plain_key.size(); ++index) {
        damaged.push_back(test::plain_key.substr(0, index));
        damaged.push_back(std::string(test::plain_key).replace(index, 1, "9"));
        damaged.push_back(std::string(test::plain_key).replace(index, 1, "\xff"));
    }
    for (const std::string& text : damaged) {
        try {
            Key::parse(text);
            ADD_FAILURE() << "accepted " << text;
        } catch (const Error& error) {
            EXPECT_EQ(std::string_view(error.what()).find("AAEC"), std::string_view::npos);
        }
    }
}

}  // namespace
}  // namespace nvmeofd::auth
