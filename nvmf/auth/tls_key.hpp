#pragma once

#include "nvmf/auth/crypto.hpp"

/// From a host's configured key to the identity and the pre-shared key (PSK) of a TLS handshake.
///
///     version 0   NVMe0R<hh> <host NQN> <subsystem NQN>
///     version 1   NVMe1R<hh> <host NQN> <subsystem NQN> <a digest of the key and both NQNs>
///
/// hh names the cipher suite: 01 has SHA-256, and 02 has SHA-384.
namespace nvmeofd::auth {

enum class IdentityVersion : uint8_t { v0, v1 };

struct TlsNames {
    std::string host;
    std::string subsystem;

    bool operator==(const TlsNames&) const = default;
};

struct Psk {
    std::string identity;
    Hash hash{};
    Secret key;
};

/// Throws Error if the NQNs are too long for an identity of version 0.
Psk derive_psk(const Key& configured, const TlsNames& names, IdentityVersion version, Derivation derivation);

/// The hash that an identity names. Nothing if it is not one of the above.
std::optional<Hash> hash_of_identity(std::string_view identity);

/// The NQNs in an identity. An NQN may hold a space, so there can be several readings. Empty if it is
/// malformed.
std::vector<TlsNames> names_in_identity(std::string_view identity);

/// The PSK of a host that has `credentials` and offers `identity`, or nothing if they do not fit. The digest
/// of version 1 tells the two derivations apart, except for a key that is not transformed.
std::optional<Psk> psk_for_identity(std::string_view identity, const TlsNames& names,
                                    const TlsCredentials& credentials);

}  // namespace nvmeofd::auth
