#include "nvmf/auth/tls_key.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "core/error.hpp"
#include "tests/unit/auth/keys.hpp"

namespace nvmeofd::auth {
namespace {

const TlsNames names{"nqn.2026-12.io.example:host1", "nqn.2026-12.io.example:disks"};
const std::string both_names = names.host + " " + names.subsystem;

std::string in_hex(const Psk& psk) {
    return fmt::format("{:02x}", fmt::join(Bytes(psk.key), ""));
}

/// The lab's scenario identities-tls gives Linux the first two, and has nvme-cli 2.13 derive the third.
TEST(TlsKey, DerivesWhatHostsDerive) {
    struct Known {
        IdentityVersion version;
        Derivation derivation;
        std::string identity;
        std::string psk;
    };
    const Key key = Key::parse_tls(test::tls_key);
    for (const Known& known : std::initializer_list<Known>{
             {IdentityVersion::v0, Derivation::standard, "NVMe0R01 " + both_names,
              "f2ec5bbe733ff7b1352c84aeb20291052cb93174ae1bfd201ac5ea0c82a62076"},
             {IdentityVersion::v1, Derivation::standard,
              "NVMe1R01 " + both_names + " KkfYS+JslC9+RhqszA0gzuj1RGg/jxhhc90QTFdzmLM=",
              "71365cad1fd3beb9659607edc555dbdeb4e6bcdcae345c61216915ce1397ead7"},
             {IdentityVersion::v1, Derivation::compat,
              "NVMe1R01 " + both_names + " /g9rDWfmXeh2GD80X/3krkbay837zqxywQOWmHG49CI=",
              "d67be7caf55cc2b2c6bc7fe25aba51039ad75a449d436115fb144c7d2bef8802"}}) {
        const Psk psk = derive_psk(key, names, known.version, known.derivation);
        EXPECT_EQ(psk.identity, known.identity);
        EXPECT_EQ(in_hex(psk), known.psk);
        EXPECT_EQ(in_hex(psk_for_identity(known.identity, names, {key}).value()), known.psk);
    }
}

TEST(TlsKey, TheConfiguredDerivationDecidesOnlyWhereTheIdentityCannot) {
    const Key key = Key::parse_tls(test::tls_key);
    for (const Derivation configured : {Derivation::standard, Derivation::compat}) {
        for (const Derivation used : {Derivation::standard, Derivation::compat}) {
            for (const IdentityVersion version : {IdentityVersion::v0, IdentityVersion::v1}) {
                const Psk theirs = derive_psk(key, names, version, used);
                const Psk ours = psk_for_identity(theirs.identity, names, {key, configured}).value();
                EXPECT_EQ(in_hex(ours) == in_hex(theirs),
                          version == IdentityVersion::v1 || used == configured);
            }
        }
    }
}

TEST(TlsKey, AnIdentityOfAnotherKeyOrShapeGetsNothing) {
    const Key key = Key::parse_tls(test::tls_key);
    const std::string right = derive_psk(key, names, IdentityVersion::v1, Derivation::standard).identity;
    for (const std::string& identity :
         {std::string(), std::string("NVMe1R01"), "NVMe1R01 " + both_names, "NVMe2R01 " + both_names,
          "NVMe0G01 " + both_names, "NVMe0R03 " + both_names, "NVMe0R01 " + both_names + "x", right + " ",
          right.substr(0, right.size() - 2) + "A="}) {
        EXPECT_FALSE(psk_for_identity(identity, names, {key})) << identity;
    }
}

TEST(TlsKey, ItsTextIsCheckedAndNeverRepeated) {
    EXPECT_EQ(Key::parse_tls(" " + test::tls_key + "\r\n").reveal(), test::tls_key);
    std::string mistyped = test::tls_key;
    mistyped[20] = 'x';
    for (const std::string& text : {mistyped, test::plain_key, test::tls_key.substr(0, 50),
                                    "NVMeTLSkey-1:03:" + test::sha512_key.substr(10)}) {
        try {
            Key::parse_tls(text);
            ADD_FAILURE() << text;
        } catch (const Error& error) {
            EXPECT_EQ(std::string(error.what()).find(text.substr(24, 12)), std::string::npos);
        }
    }
    EXPECT_THROW(Key::parse(test::tls_key), Error);
}

}  // namespace
}  // namespace nvmeofd::auth
