#include "daemon/state/envelope.hpp"

#include <fmt/format.h>
#include <isa-l/crc.h>

#include <charconv>

namespace nvmeofd::state {
namespace {

constexpr unsigned stored_version = 1;
constexpr int deepest_nesting = 16;

/// CRC-32 over the compact form with sorted keys, so that white space does not count. Line ends are skipped.
std::string checksum_of(std::string_view text) {
    uint32_t crc = 0;
    while (!text.empty()) {
        const size_t length = std::min(text.find('\n'), text.size());
        crc = crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(text.data()), length);
        text.remove_prefix(std::min(length + 1, text.size()));
    }
    return fmt::format("{:08x}", crc);
}

/// Json::dump() recurses, so deep nesting must be rejected before the checksum is computed.
bool is_shallow(const Json& value, int levels) {
    if (!value.is_structured()) return true;
    return levels > 0 && std::all_of(value.begin(), value.end(),
                                     [&](const Json& inner) { return is_shallow(inner, levels - 1); });
}

uint8_t read_byte(std::string_view digits) {
    uint8_t byte = 0;
    const char* end = digits.data() + digits.size();
    if (digits.size() != 2 || std::from_chars(digits.data(), end, byte, 16).ptr != end) {
        damaged("a hexadecimal number is malformed");
    }
    return byte;
}

}  // namespace

void damaged(std::string_view why) {
    throw Error(fmt::format("is damaged: {}", why), EBADMSG);
}

std::string make_envelope(const char* format, Json content) {
    Json file{{"format", format}, {"version", stored_version}, {"crc32", checksum_of(content.dump())}};
    file["content"] = std::move(content);
    return file.dump(2) + "\n";
}

std::string make_envelope_of_lines(const char* format, std::string_view content) {
    return fmt::format(R"({{"format": "{}", "version": {}, "crc32": "{}", "content":{}{}}}{})", format,
                       stored_version, checksum_of(content), '\n', content, '\n');
}

Json content_of_envelope(std::string_view text, const char* format) {
    Json file = Json::parse(text);
    if (!is_shallow(file, deepest_nesting)) damaged("it is nested too deeply");
    if (file.at("format") != format) damaged("it is another kind of file");
    const auto version = file.at("version").get<uint64_t>();
    if (version != stored_version) {
        throw Error(fmt::format("has format version {}, and this release reads only version {}", version,
                                stored_version),
                    ENOTSUP);
    }
    if (file.at("crc32") != checksum_of(file.at("content").dump())) damaged("its checksum is wrong");
    return std::move(file.at("content"));
}

void read_bytes(const Json& value, std::span<uint8_t> bytes) {
    const std::string_view text = value.get_ref<const std::string&>();
    if (text.size() != 2 * bytes.size()) damaged("an identifier has the wrong length");
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = read_byte(text.substr(2 * i, 2));
}

std::string percent_encode(std::string_view bytes) {
    std::string text;
    for (const char byte : bytes) {
        const bool plain = byte >= ' ' && byte <= '~' && byte != '%';
        text += plain ? std::string(1, byte) : fmt::format("%{:02x}", static_cast<uint8_t>(byte));
    }
    return text;
}

std::string percent_decode(std::string_view text) {
    std::string bytes;
    for (size_t i = 0; i < text.size(); i += text[i] == '%' ? 3 : 1) {
        bytes += text[i] == '%' ? static_cast<char>(read_byte(text.substr(i + 1, 2))) : text[i];
    }
    return bytes;
}

}  // namespace nvmeofd::state
