#pragma once

#include "config/model.hpp"
#include "core/uuid.hpp"

/// Single values to and from text, as the configuration and the command line spell them. A parser
/// throws Error saying what it expected; it never repeats the text, which may be a misplaced key.
namespace nvmeofd::config {

/// "10GiB", "10 G", "1.5T" or plain bytes. K, M, G, T and P are binary, with or without "iB"; kB, MB
/// and so on are decimal.
uint64_t parse_size(std::string_view text);

/// A size per second of at least 4 KiB, with or without "/s".
uint64_t parse_bandwidth(std::string_view text);

/// The shortest exact spelling that parse_size() reads: "10GiB", "1000".
std::string size_text(uint64_t bytes);

/// The canonical spelling of a numeric IPv4 or IPv6 address, which may come in brackets.
std::string parse_address(std::string_view text);

/// As sysfs spells it: "0000:5e:00.0". The domain may be left out, as lspci does.
std::string parse_pci_address(std::string_view text);

/// What Ssd::text() writes. Nothing for any other text.
std::optional<Ssd> ssd_named(std::string_view text);

/// Hexadecimal digits in either case, with or without dashes or colons. An NGUID is read as a UUID.
Uuid parse_uuid(std::string_view text);
Eui64 parse_eui64(std::string_view text);
using nvmeofd::uuid_text;
std::string hex_text(std::span<const uint8_t> bytes);

/// Throws for what cannot be an NQN at all. Returns whether it has the specification's form.
bool check_nqn(std::string_view text);

/// Throws as check_nqn(). Returns why hosts may not match or take the NQN, or nothing.
std::string nqn_warning(std::string_view text);

/// In the order of their enumerators, the first of which has the value `first`.
struct Keywords {
    std::vector<std::string_view> words;
    size_t first = 0;

    /// Ignores letter case, and takes '-', '_' and ' ' as the same.
    size_t parse(std::string_view text) const;
};

inline Keywords keywords_of(NamespaceType) {
    return {{"block", "file", "ram", "null", "rbd", "nvme"}};
}
inline Keywords keywords_of(PoolType) {
    return {{"directory", "lvm_thin", "rbd"}};
}
inline Keywords keywords_of(AnaState) {
    return {{"optimized", "non-optimized", "inaccessible", "persistent-loss"}, 1};
}
inline Keywords keywords_of(DiscoveryScope) {
    return {{"all", "listener"}};
}
inline Keywords keywords_of(Transport) {
    return {{name_of(Transport::rdma), name_of(Transport::tcp)}};
}
inline Keywords keywords_of(Tls) {
    return {{"off", "optional", "required"}};
}
inline Keywords keywords_of(auth::Derivation) {
    return {{"standard", "compat"}};
}
inline Keywords keywords_of(Provider) {
    return {{"auto", "verbs", "mlx5_dv", "verbs_ex", "mlx5_direct"}};
}
inline Keywords keywords_of(auth::Hash) {
    return {{"sha256", "sha384", "sha512"}, 1};
}
inline Keywords keywords_of(auth::Group) {
    return {{"null", "ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144", "ffdhe8192"}};
}
inline Keywords keywords_of(log::Level) {
    return {{"debug", "info", "warning", "error"}};
}

template <class Enum>
std::string_view keyword(Enum value) {
    const Keywords keywords = keywords_of(value);
    return keywords.words.at(static_cast<size_t>(value) - keywords.first);
}

template <class Enum>
Enum parse_keyword(std::string_view text) {
    return static_cast<Enum>(keywords_of(Enum{}).parse(text));
}

}  // namespace nvmeofd::config
