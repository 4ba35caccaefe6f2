#include "nvmf/auth/key.hpp"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <cstring>

#include "core/error.hpp"

namespace nvmeofd::auth {
namespace {

constexpr std::string_view key_prefix = "DHHC-1:0";
constexpr size_t crc_bytes = 4;
constexpr size_t longest_base64 = 92;

/// Room for a secret and its CRC, encoded or not.
struct KeyScratch : std::array<unsigned char, longest_base64 + 1> {
    ~KeyScratch() { OPENSSL_cleanse(data(), size()); }
};

[[noreturn]] void refuse_key(std::string_view reason) {
    throw Error(
        fmt::format("expected a key as `nvme gen-dhchap-key` writes it, but {}; copy it again", reason));
}

uint32_t crc_of(const void* bytes, size_t size) {
    boost::crc_32_type crc;
    crc.process_bytes(bytes, size);
    return crc.checksum();
}

/// Returns how many bytes `base64` holds.
size_t decode_key(std::string_view base64, KeyScratch& decoded) {
    if (base64.size() > longest_base64) refuse_key("it is too long");
    const int padded = EVP_DecodeBlock(decoded.data(), reinterpret_cast<const unsigned char*>(base64.data()),
                                       static_cast<int>(base64.size()));
    const size_t padding = std::ranges::count(base64, '=');
    if (padded < 3 || padding > 2) refuse_key("its secret is not base64");
    return padded - padding;
}

}  // namespace

Key Key::parse(std::string_view text) {
    constexpr std::string_view blank = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
    text = text.substr(0, text.find_last_not_of(blank) + 1);
    if (!text.starts_with(key_prefix)) refuse_key("its prefix is missing");
    text.remove_prefix(key_prefix.size());
    if (text.size() < 2 || text[0] < '0' || text[0] > '3' || text[1] != ':') {
        refuse_key("its second field is not 00, 01, 02 or 03");
    }

    Key key;
    if (text[0] != '0') key.transform_ = static_cast<Hash>(text[0] - '0');
    text.remove_prefix(2);
    if (text.ends_with(':')) text.remove_suffix(1);  // Linux does without it too

    KeyScratch decoded{};
    key.size_ = decode_key(text, decoded) - crc_bytes;
    if (key.size_ != 32 && key.size_ != 48 && key.size_ != 64) {
        refuse_key("its secret is not 32, 48 or 64 bytes long");
    }
    if (boost::endian::load_little_u32(&decoded[key.size_]) != crc_of(decoded.data(), key.size_)) {
        refuse_key("its checksum is wrong");
    }
    std::memcpy(key.secret_.data(), decoded.data(), key.size_);
    return key;
}

Key::~Key() {
    OPENSSL_cleanse(secret_.data(), secret_.size());
}

std::string Key::reveal() const {
    KeyScratch plain{};
    std::memcpy(plain.data(), secret_.data(), size_);
    boost::endian::store_little_u32(&plain[size_], crc_of(plain.data(), size_));
    KeyScratch encoded{};
    EVP_EncodeBlock(encoded.data(), plain.data(), static_cast<int>(size_ + crc_bytes));
    return fmt::format("{}{}:{}:", key_prefix, transform_ ? static_cast<int>(*transform_) : 0,
                       reinterpret_cast<const char*>(encoded.data()));
}

bool Key::operator==(const Key& other) const {
    const bool same_secret = CRYPTO_memcmp(secret_.data(), other.secret_.data(), secret_.size()) == 0;
    return same_secret && size_ == other.size_ && transform_ == other.transform_;
}

}  // namespace nvmeofd::auth
