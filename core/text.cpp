#include "core/text.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>

namespace nvmeofd {
namespace {

bool is_control_code(char32_t code) {
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/// The length of the harmless UTF-8 character that `text` starts with, or 0.
size_t printable_length(std::string_view text) {
    const auto lead = static_cast<uint8_t>(text[0]);
    if (lead < 0x80) return is_control_code(lead) ? 0 : 1;
    const size_t length = std::countl_one(lead);
    if (length < 2 || length > 4 || length > text.size()) return 0;
    char32_t code = lead & (0x7fU >> length);
    for (const char next : text.substr(1, length - 1)) {
        if ((next & 0xc0) != 0x80) return 0;
        code = code << 6 | (next & 0x3f);
    }
    constexpr std::array<char32_t, 5> shortest{0, 0, 0x80, 0x800, 0x10000};
    const bool valid = code >= shortest[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    return valid && !is_control_code(code) ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const size_t length = printable_length(text);
        if (length) {
            result += text.substr(0, length);
        } else {
            result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
        }
        text.remove_prefix(length ? length : 1);
    }
    return result;
}

std::string quote(std::string_view text) {
    std::string inner;
    for (const char character : text) {
        if (character == '"' || character == '\\') inner += '\\';
        inner += character;
    }
    return fmt::format("\"{}\"", printable(inner));
}

std::string format_bytes(uint64_t bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    const size_t step = bytes ? (std::bit_width(bytes) - 1) / 10 : 0;
    const uint64_t unit = uint64_t{1} << (10 * step);
    if (bytes % unit == 0) return fmt::format("{} {}", bytes / unit, units[step]);
    return fmt::format("{:.1f} {}", static_cast<double>(bytes) / static_cast<double>(unit), units[step]);
}

}  // namespace nvmeofd
