#include "nvmf/auth/tls_key.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include "core/error.hpp"

namespace nvmeofd::auth {
namespace {

constexpr size_t identity_prefix_bytes = std::string_view("NVMe0R01 ").size();

/// Two NQNs and a digest have room in this.
constexpr size_t longest_identity = 1024;

/// The length of a context has one byte (RFC 8446, section 7.1).
constexpr size_t longest_context = 255;

/// Bounds the readings of an identity, each of which costs a search for its key.
constexpr size_t most_readings = 8;

Bytes bytes_in(std::string_view text) {
    return std::as_bytes(std::span(text));
}

/// HKDF-Expand-Label(HKDF-Extract(0, key), label, context), as long as the hash.
Secret expand_label(Hash hash, Bytes key, std::string_view label, std::string_view context,
                    Derivation derivation) {
    const auto length = static_cast<char>(digest_bytes(hash));
    const std::string full_label = fmt::format("tls13 {}", label);
    // The compat form has the length in little-endian order, and no lengths of the label and the context.
    if (derivation == Derivation::compat)
        return hkdf(hash, key, bytes_in(fmt::format("{}{}{}{}", length, '\0', full_label, context)));
    if (context.size() > longest_context)
        throw Error("the two NQNs are too long for a TLS identity of version 0; use version 1");
    return hkdf(hash, key,
                bytes_in(fmt::format("{}{}{}{}{}{}", '\0', length, static_cast<char>(full_label.size()),
                                     full_label, static_cast<char>(context.size()), context)));
}

std::string base64_of(Bytes bytes) {
    std::string text(4 * ((bytes.size() + 2) / 3) + 1, '\0');
    text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                                reinterpret_cast<const unsigned char*>(bytes.data()),
                                static_cast<int>(bytes.size())));
    return text;
}

IdentityVersion version_of_identity(std::string_view identity) {
    return identity[4] == '0' ? IdentityVersion::v0 : IdentityVersion::v1;
}

}  // namespace

Psk derive_psk(const Key& configured, const TlsNames& names, IdentityVersion version, Derivation derivation) {
    const Hash hash = configured.secret().size() == digest_bytes(Hash::sha256) ? Hash::sha256 : Hash::sha384;
    const int suite = static_cast<int>(hash);
    const Secret transformed = expand_label(hash, configured.secret(), "HostNQN", names.host, derivation);
    const Bytes retained = configured.transform() ? Bytes(transformed) : configured.secret();

    const std::string both = fmt::format("{} {}", names.host, names.subsystem);
    std::string identity = fmt::format("NVMe{}R{:02} {}", static_cast<int>(version), suite, both);
    std::string context = identity;
    if (version == IdentityVersion::v1) {
        const std::string proof = base64_of(hmac(hash, retained, bytes_in(both + " NVMe-over-Fabrics")));
        identity += " " + proof;
        context = fmt::format("{:02} {}", suite, proof);
    }
    return {std::move(identity), hash, expand_label(hash, retained, "nvme-tls-psk", context, derivation)};
}

std::optional<Hash> hash_of_identity(std::string_view identity) {
    if (!identity.starts_with("NVMe0R") && !identity.starts_with("NVMe1R")) return std::nullopt;
    if (identity.substr(6, 3) == "01 ") return Hash::sha256;
    if (identity.substr(6, 3) == "02 ") return Hash::sha384;
    return std::nullopt;
}

std::vector<TlsNames> names_in_identity(std::string_view identity) {
    if (!hash_of_identity(identity) || identity.size() > longest_identity) return {};
    std::string_view both = identity.substr(identity_prefix_bytes);
    if (version_of_identity(identity) == IdentityVersion::v1) both = both.substr(0, both.rfind(' '));
    std::vector<TlsNames> readings;
    for (size_t space = both.find(' '); space != std::string_view::npos && readings.size() < most_readings;
         space = both.find(' ', space + 1))
        readings.push_back({std::string(both.substr(0, space)), std::string(both.substr(space + 1))});
    return readings;
}

std::optional<Psk> psk_for_identity(std::string_view identity, const TlsNames& names,
                                    const TlsCredentials& credentials) {
    if (!hash_of_identity(identity)) return std::nullopt;
    const bool is_standard = credentials.derivation == Derivation::standard;
    for (const Derivation derivation :
         {credentials.derivation, is_standard ? Derivation::compat : Derivation::standard}) {
        Psk psk = derive_psk(credentials.key, names, version_of_identity(identity), derivation);
        if (equal_in_constant_time(bytes_in(psk.identity), bytes_in(identity))) return psk;
    }
    return std::nullopt;
}

}  // namespace nvmeofd::auth
