#include "daemon/state/envelope.hpp"

#include <fmt/format.h>
#include <isa-l/crc.h>

#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <utility>

namespace nvmeofd::state {
namespace {

constexpr unsigned stored_version = 1;
constexpr int deepest_nesting = 16;
constexpr std::string_view item_indent = "\n      ";
constexpr std::string_view end_indent = "\n    ";

/// CRC-32 over the compact form with sorted keys, so that white space does not count.
class Checksum {
public:
    Checksum& add(std::string_view text) {
        crc_ = crc32_gzip_refl(crc_, reinterpret_cast<const unsigned char*>(text.data()), text.size());
        return *this;
    }
    std::string text() const { return fmt::format("{:08x}", crc_); }

private:
    uint32_t crc_ = 0;
};

std::string checksum_of(const Json& content) {
    return Checksum().add(content.dump()).text();
}

std::string envelope_text(const char* format, Json content, const std::string& checksum) {
    Json file{{"format", format}, {"version", stored_version}, {"crc32", checksum}};
    file["content"] = std::move(content);
    return file.dump(2) + "\n";
}

/// Takes `text` up to the inside of the empty member. A string would have the key's quotes escaped, so it is
/// found in one place only.
std::string_view take_until_items(std::string_view& text, const EncodedMember& member,
                                  std::string_view colon) {
    const std::string empty = fmt::format(R"("{}"{}{})", member.key, colon, member.empty.dump());
    const size_t inside = text.find(empty) + empty.size() - 1;
    return std::exchange(text, text.substr(inside)).substr(0, inside);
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
    const std::string checksum = checksum_of(content);
    return envelope_text(format, std::move(content), checksum);
}

EncodedItem encode_item(const Json& item) {
    EncodedItem encoded{item.dump(), '\n' + item.dump(2)};
    boost::replace_all(encoded.indented, "\n", item_indent);
    encoded.compact.shrink_to_fit();
    encoded.indented.shrink_to_fit();
    return encoded;
}

EncodedItem encode_item(const std::string& key, const std::string& value) {
    const std::string name = Json(key).dump();
    const std::string text = Json(value).dump();
    return {name + ':' + text, fmt::format("{}{}: {}", item_indent, name, text)};
}

std::string make_envelope(const char* format, Json content, std::span<const EncodedMember> members) {
    for (const EncodedMember& member : members) content[member.key] = member.empty;
    Checksum checksum;
    size_t bytes = 0;
    const std::string compact = content.dump();
    std::string_view rest = compact;
    for (const EncodedMember& member : members) {
        checksum.add(take_until_items(rest, member, ":"));
        for (const EncodedItem* item : member.items) {
            checksum.add(item->compact).add(item == member.items.back() ? "" : ",");
            bytes += item->indented.size() + end_indent.size();
        }
    }
    const std::string indented = envelope_text(format, std::move(content), checksum.add(rest).text());
    rest = indented;
    std::string text;
    text.reserve(indented.size() + bytes);
    for (const EncodedMember& member : members) {
        text += take_until_items(rest, member, ": ");
        for (const EncodedItem* item : member.items)
            text.append(item->indented).append(item == member.items.back() ? end_indent : ",");
    }
    text += rest;
    return text;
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
    if (file.at("crc32") != checksum_of(file.at("content"))) damaged("its checksum is wrong");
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
