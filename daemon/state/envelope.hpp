#pragma once

#include <nlohmann/json.hpp>
#include <span>

#include "core/error.hpp"
#include "daemon/state/formats.hpp"

/// What all stored formats share: a JSON file with the format's name, its version and a checksum. See
/// formats.hpp for the errors.
namespace nvmeofd::state {

using Json = nlohmann::json;

std::string make_envelope(const char* format, Json content);

/// The same text as if `content[key]` were the list of `items`.
std::string make_envelope(const char* format, Json content, const std::string& key,
                          std::span<const EncodedItem* const> items);
EncodedItem encode_item(const Json& item);

/// Checks all but the content. Throws Json::exception too.
Json content_of_envelope(std::string_view text, const char* format);

[[noreturn]] void damaged(std::string_view why);

template <class Read>
auto parse_envelope(std::string_view text, const char* format, Read read) {
    try {
        return read(content_of_envelope(text, format));
    } catch (const Json::parse_error&) {
        damaged("it is not JSON");
    } catch (const Json::exception&) {
        damaged("a value is missing or of the wrong kind");
    }
}

/// From hexadecimal digits, which have to fill `bytes` exactly.
void read_bytes(const Json& value, std::span<uint8_t> bytes);

/// JSON holds only UTF-8, while a host's NQN may contain any bytes.
std::string percent_encode(std::string_view bytes);
std::string percent_decode(std::string_view text);

}  // namespace nvmeofd::state
