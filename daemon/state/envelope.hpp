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

/// A list or an object of the content, whose items are text already.
struct EncodedMember {
    std::string key;
    Json empty;
    std::vector<const EncodedItem*> items;
};

/// The same text as if `content` had the `members` too. They are in order of their keys.
std::string make_envelope(const char* format, Json content, std::span<const EncodedMember> members);

/// An item of a list, and one of an object.
EncodedItem encode_item(const Json& item);
EncodedItem encode_item(const std::string& key, const std::string& value);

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
