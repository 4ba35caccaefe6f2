#pragma once

#include "config/model.hpp"

/// Single values to and from text, as the configuration and the command line spell them. A parser
/// throws Error saying what it expected; it never repeats the text, which may be a misplaced key.
namespace nvmeofd::config {

/// "10GiB", "10 G", "1.5T" or plain bytes. K, M, G, T and P are binary, with or without "iB"; kB, MB
/// and so on are decimal.
uint64_t parse_size(std::string_view text);

/// The shortest exact spelling that parse_size() reads: "10GiB", "1000".
std::string size_text(uint64_t bytes);

/// The canonical spelling of a numeric IPv4 or IPv6 address, which may come in brackets.
std::string parse_address(std::string_view text);

/// Hexadecimal digits in either case, with or without dashes or colons. An NGUID is read as a UUID.
Uuid parse_uuid(std::string_view text);
Eui64 parse_eui64(std::string_view text);
std::string uuid_text(const Uuid& uuid);
std::string hex_text(std::span<const uint8_t> bytes);

/// Throws for what cannot be an NQN at all. Returns whether it has the specification's form.
bool check_nqn(std::string_view text);

/// The keyword for a value: NamespaceType, AnaState, Provider, auth::Hash, auth::Group or log::Level.
template <class Enum>
std::string_view keyword(Enum value);

/// Ignores letter case, and takes '-', '_' and ' ' as the same.
template <class Enum>
Enum parse_keyword(std::string_view text);

}  // namespace nvmeofd::config
