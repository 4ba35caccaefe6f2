#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/random.hpp"

namespace nvmeofd::auth {

/// The values are the identifiers on the wire.
enum class Hash : uint8_t { sha256 = 1, sha384 = 2, sha512 = 3 };
enum class Group : uint8_t { null, ffdhe2048, ffdhe3072, ffdhe4096, ffdhe6144, ffdhe8192 };

/// A kind of key, and its text: "PREFIXhh:base64:".
struct KeyFormat {
    std::string_view prefix;
    std::string_view generator;  ///< the command that makes one
};
inline constexpr KeyFormat dhchap_format{"DHHC-1:", "nvme gen-dhchap-key"};
inline constexpr KeyFormat tls_format{"NVMeTLSkey-1:", "nvme gen-tls-key"};

/// A secret for DH-HMAC-CHAP or for TLS. Every copy wipes itself when it is destroyed.
class Key {
public:
    /// White space around the text is ignored. Throws Error, whose message holds no part of `text`.
    static Key parse_as(const KeyFormat& format, std::string_view text);
    static Key parse(std::string_view text) { return parse_as(dhchap_format, text); }
    static Key parse_tls(std::string_view text) { return parse_as(tls_format, text); }

    /// A new one, to be bound to its host's NQN with SHA-256.
    static Key generate(const KeyFormat& format, Random& random);

    Key(const Key&) = default;
    Key& operator=(const Key&) = default;
    ~Key();

    /// The form that it was read from. It is the secret itself: never log it.
    std::string reveal() const;

    std::span<const std::byte> secret() const { return {secret_.data(), size_}; }

    /// The hash that binds the secret to its owner's NQN before use, if any.
    std::optional<Hash> transform() const { return transform_; }

    /// Takes the same time wherever the secrets differ.
    bool operator==(const Key& other) const;

private:
    explicit Key(const KeyFormat& format) : format_(&format) {}

    const KeyFormat* format_;
    std::array<std::byte, 64> secret_{};
    size_t size_ = 0;
    std::optional<Hash> transform_;
};

/// What one host and one subsystem share.
struct Credentials {
    Key host_key;

    /// With it, the host may ask the controller to prove itself too.
    std::optional<Key> controller_key;

    /// Each is the only one accepted, when set. Otherwise a host offers all, and a controller takes
    /// the strongest hash and the smallest ffdhe group on offer, or the null group for want of one.
    std::optional<Hash> hash;
    std::optional<Group> group;

    bool operator==(const Credentials&) const = default;
};

/// How a host derives its TLS keys from the configured one. `compat` is what libnvme 1.7 to 1.15 do.
enum class Derivation : uint8_t { standard, compat };

struct TlsCredentials {
    Key key;

    /// Decides only where the host's identity does not tell: see tls_key.hpp.
    Derivation derivation = Derivation::standard;

    bool operator==(const TlsCredentials&) const = default;
};

}  // namespace nvmeofd::auth
