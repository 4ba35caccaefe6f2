#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace nvmeofd::auth {

/// The values are the identifiers on the wire.
enum class Hash : uint8_t { sha256 = 1, sha384 = 2, sha512 = 3 };
enum class Group : uint8_t { null, ffdhe2048, ffdhe3072, ffdhe4096, ffdhe6144, ffdhe8192 };

/// A DH-HMAC-CHAP secret. Every copy wipes itself when it is destroyed.
class Key {
public:
    /// Reads "DHHC-1:hh:base64:", as `nvme gen-dhchap-key` writes it; white space around it is
    /// ignored. Throws Error, whose message holds no part of `text`.
    static Key parse(std::string_view text);

    Key(const Key&) = default;
    Key& operator=(const Key&) = default;
    ~Key();

    /// The form that parse() reads. It is the secret itself: never log it.
    std::string reveal() const;

    std::span<const std::byte> secret() const { return {secret_.data(), size_}; }

    /// The hash that binds the secret to its owner's NQN before use, if any.
    std::optional<Hash> transform() const { return transform_; }

    /// Takes the same time wherever the secrets differ.
    bool operator==(const Key& other) const;

private:
    Key() = default;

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

}  // namespace nvmeofd::auth
