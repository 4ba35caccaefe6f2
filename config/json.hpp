#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nvmeofd::config {

/// A JSON value as it was written: members keep their order, and repeated ones are all there.
struct Json {
    enum class Kind { null, boolean, number, string, array, object };

    Kind kind = Kind::null;
    std::string key;   ///< its name in an object; in a list, what to call it instead of its index
    std::string text;  ///< of a scalar
    std::vector<Json> children;
};

inline constexpr size_t max_json_values = 1'000'000;

std::string_view without_byte_order_mark(std::string_view text);

/// Whether there is a comment, and nothing else.
bool is_only_comments(std::string_view text);

/// Allows comments and a byte order mark. Throws Error, giving the line and column but no part of
/// the text, which may hold keys.
Json parse_json(std::string_view text);

}  // namespace nvmeofd::config
