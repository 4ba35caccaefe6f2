#pragma once

#include <vector>

#include "core/random.hpp"
#include "nvmf/auth/key.hpp"

/// The primitives of DH-HMAC-CHAP and of TLS keys. They throw Error only when OpenSSL fails.
namespace nvmeofd::auth {

using Bytes = std::span<const std::byte>;

/// Bytes that are wiped on destruction.
class Secret {
public:
    explicit Secret(size_t size = 0) : bytes_(size) {}
    Secret(Secret&&) noexcept = default;
    Secret& operator=(Secret other) noexcept {
        bytes_.swap(other.bytes_);
        return *this;
    }
    ~Secret();

    std::span<std::byte> writable() { return bytes_; }
    operator Bytes() const { return bytes_; }

private:
    std::vector<std::byte> bytes_;
};

/// Throws OpenSSL's last error of this thread, unless `succeeded`.
void check_openssl(bool succeeded, std::string_view what = "OpenSSL failed");

size_t digest_bytes(Hash hash);
Secret digest(Hash hash, Bytes data);
Secret hmac(Hash hash, Bytes key, Bytes data);

/// RFC 5869 without a salt, for one block of output.
Secret hkdf(Hash hash, Bytes key, Bytes info);
bool equal_in_constant_time(Bytes first, Bytes second);

/// The width of a public value: 0 for the null group.
size_t public_value_bytes(Group group);

/// One side's ephemeral key in an RFC 7919 group. Values are big-endian and as wide as the modulus.
class DiffieHellman {
public:
    DiffieHellman(Group group, Random& random);

    std::vector<std::byte> public_value() const;

    /// Nothing when the peer's value is not a generator of the group's prime-order subgroup.
    std::optional<Secret> shared_secret(Bytes peer_value) const;

private:
    Group group_;
    Secret exponent_;
};

}  // namespace nvmeofd::auth
