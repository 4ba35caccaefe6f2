#pragma once

#include <span>
#include <string>
#include <string_view>

namespace nvmeofd::config {

std::string_view trimmed(std::string_view text);

/// Trimmed and in lower case, with '_' for '-' and ' ': what keywords are compared by.
std::string folded(std::string_view text);

/// The candidate that `text` is probably a misspelling of, or nothing.
std::string_view likely_meant(std::string_view text, std::span<const std::string_view> candidates);

/// Whether `text` may hold a DH-HMAC-CHAP or TLS key, with its prefix or without, so that no message may
/// repeat it.
bool resembles_key(std::string_view text);

/// A name from the input as a message may show it: itself, unless it could be a key.
std::string_view shown_name(std::string_view name);

}  // namespace nvmeofd::config
