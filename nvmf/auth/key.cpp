#include "nvmf/auth/key.hpp"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <cstring>

#include "core/error.hpp"

namespace nvmeofd::auth {
namespace {

constexpr size_t crc_bytes = 4;
constexpr size_t longest_base64 = 92;

/// Room for a secret and its CRC, encoded or not.
struct KeyScratch : std::array<unsigned char, longest_base64 + 1> {
    ~KeyScratch() { OPENSSL_cleanse(data(), size()); }
};

[[noreturn]] void refuse_key(const KeyFormat& format, std::string_view reason) {
    throw Error(
        fmt::format("expected a key as `{}` writes it, but {}; copy it again", format.generator, reason));
}

uint32_t crc_of(const void* bytes, size_t size) {
    boost::crc_32_type crc;
    crc.process_bytes(bytes, size);
    return crc.checksum();
}

/// Returns how many bytes `base64` holds.
size_t decode_key(const KeyFormat& format, std::string_view base64, KeyScratch& decoded) {
    if (base64.size() > longest_base64) refuse_key(format, "it is too long");
    const int padded = EVP_DecodeBlock(decoded.data(), reinterpret_cast<const unsigned char*>(base64.data()),
                                       static_cast<int>(base64.size()));
    const size_t padding = std::ranges::count(base64, '=');
    if (padded < 3 || padding > 2) refuse_key(format, "its secret is not base64");
    return padded - padding;
}

/// A TLS key's length also selects the cipher suite, so it has to be that of its hash.
void check_key_size(const KeyFormat& format, size_t size, std::optional<Hash> transform) {
    if (&format != &tls_format) {
        if (size != 32 && size != 48 && size != 64)
            refuse_key(format, "its secret is not 32, 48 or 64 bytes long");
    } else if (size != 32 && size != 48) {
        refuse_key(format, "its secret is not 32 or 48 bytes long");
    } else if (transform && (size == 32) != (transform == Hash::sha256)) {
        refuse_key(format, "its secret's length does not fit its second field");
    }
}

}  // namespace

Key Key::parse_as(const KeyFormat& format, std::string_view text) {
    constexpr std::string_view blank = " \t\r\n";
    const bool is_tls = &format == &tls_format;
    text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
    text = text.substr(0, text.find_last_not_of(blank) + 1);
    if (text.starts_with((is_tls ? dhchap_format : tls_format).prefix)) {
        throw Error(fmt::format("this is a key for {}; make one with `{}`", is_tls ? "DH-HMAC-CHAP" : "TLS",
                                format.generator));
    }
    if (!text.starts_with(format.prefix)) refuse_key(format, "its prefix is missing");
    text.remove_prefix(format.prefix.size());
    if (text.size() < 3 || text[0] != '0' || text[1] < '0' || text[1] > (is_tls ? '2' : '3') ||
        text[2] != ':')
        refuse_key(format, is_tls ? "its second field is not 00, 01 or 02"
                                  : "its second field is not 00, 01, 02 or 03");

    Key key(format);
    if (text[1] != '0') key.transform_ = static_cast<Hash>(text[1] - '0');
    text.remove_prefix(3);
    if (text.ends_with(':')) text.remove_suffix(1);  // Linux does without it too

    KeyScratch decoded{};
    key.size_ = decode_key(format, text, decoded) - crc_bytes;
    check_key_size(format, key.size_, key.transform_);
    if (boost::endian::load_little_u32(&decoded[key.size_]) != crc_of(decoded.data(), key.size_)) {
        refuse_key(format, "its checksum is wrong");
    }
    std::memcpy(key.secret_.data(), decoded.data(), key.size_);
    return key;
}

Key Key::generate(const KeyFormat& format, Random& random) {
    Key key(format);
    key.size_ = 32;
    key.transform_ = Hash::sha256;
    random.fill(std::span(key.secret_).first(key.size_));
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
    return fmt::format("{}0{}:{}:", format_->prefix, transform_ ? static_cast<int>(*transform_) : 0,
                       reinterpret_cast<const char*>(encoded.data()));
}

bool Key::operator==(const Key& other) const {
    const bool same_secret = CRYPTO_memcmp(secret_.data(), other.secret_.data(), secret_.size()) == 0;
    return same_secret && format_ == other.format_ && size_ == other.size_ && transform_ == other.transform_;
}

}  // namespace nvmeofd::auth
