#include "config/spelling.hpp"
#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

TEST(Values, Sizes) {
    const std::map<std::string, uint64_t> sizes{{"10GiB", 10 * GiB},
                                                {" 10 G ", 10 * GiB},
                                                {"10gi", 10 * GiB},
                                                {"10GB", 10'000'000'000},
                                                {"1.5T", 1536 * GiB},
                                                {"512", 512},
                                                {"512 B", 512},
                                                {"0.1k", 102},
                                                {"1.001 kB", 1001},
                                                {"8191P", 8191ULL << 50},
                                                {"9223372036854775807", INT64_MAX}};
    for (const auto& [text, bytes] : sizes) {
        EXPECT_EQ(parse_size(text), bytes) << text;
        EXPECT_EQ(parse_size(size_text(bytes)), bytes);
    }
    for (const char* const text :
         {"", "G", "-1", "1.000", "1,000", "1 0G", "10GiBs", "0x10", "8192P", "99999999999999999999"}) {
        EXPECT_THROW(parse_size(text), Error) << text;
    }
    EXPECT_EQ(size_text(10 * GiB), "10GiB");
}

TEST(Values, AddressesHaveOneSpelling) {
    EXPECT_EQ(parse_address("[2001:0DB8:0::1]"), "2001:db8::1");
    EXPECT_EQ(parse_address("FE80::1%ib0.8001"), "fe80::1%ib0.8001");
    EXPECT_EQ((Endpoint{"fe80::1%ib0"}.text()), "[fe80::1%ib0]:4420");
    EXPECT_THROW(parse_address("192.0.2.010"), Error);
    EXPECT_THROW(parse_address(std::string_view("192.0.2.1\0x", 11)), Error);
}

TEST(Values, Identifiers) {
    EXPECT_EQ(uuid_text(parse_uuid("15EFF467A6094926B099D7B51A13186D")),
              "15eff467-a609-4926-b099-d7b51a13186d");
    EXPECT_EQ(parse_eui64("0a:1b:2c:3d:4e:5f:60:71"),
              (Eui64{0x0a, 0x1b, 0x2c, 0x3d, 0x4e, 0x5f, 0x60, 0x71}));
    EXPECT_THROW(parse_eui64("0a1b2c3d4e5f607g"), Error);
}

TEST(Values, AKeyIsRecognisedWithoutItsPrefixToo) {
    for (const std::string& key : {test::plain_key, test::sha384_key, test::sha512_key}) {
        EXPECT_TRUE(resembles_key("--key=" + key));
        EXPECT_TRUE(resembles_key(key.substr(7)));
        EXPECT_TRUE(resembles_key(key.substr(10, key.size() - 11)));
    }
    EXPECT_TRUE(resembles_key("NVMeTLSkey-1:01:abc:"));
    EXPECT_FALSE(resembles_key("/srv/" + std::string(43, 'a')));
}

TEST(Values, Nqns) {
    EXPECT_TRUE(check_nqn("nqn.2014-08.org.nvmexpress:uuid:15eff467-a609-4926-b099-d7b51a13186d"));
    EXPECT_FALSE(check_nqn(std::string(223, 'n')));
    EXPECT_THROW(check_nqn(std::string(224, 'n')), Error);
}

}  // namespace
}  // namespace nvmeofd::config
