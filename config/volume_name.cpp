#include "config/volume_name.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/spelling.hpp"
#include "core/error.hpp"

namespace nvmeofd::config {
namespace {

constexpr std::string_view nqn_start = "nqn.2026-12.local.nvmeofd:";

constexpr size_t max_lvm_name_bytes = 127;

bool is_name_byte(unsigned char byte) {
    return std::isalnum(byte) || byte == '.' || byte == '_' || byte == '-';
}

std::string plain_name(std::string_view text, size_t max_bytes, std::string_view what) {
    if (is_plain_name(text, max_bytes)) return std::string(text);
    if (resembles_key(std::string(text) + ':'))
        throw Error(fmt::format("expected {} that does not end as a key begins", what));
    throw Error(
        fmt::format("expected {} of 1 to {} letters, digits, '.', '_' and '-', with a letter or a "
                    "digit first",
                    what, max_bytes));
}

}  // namespace

bool is_plain_name(std::string_view text, size_t max_bytes) {
    return !text.empty() && text.size() <= max_bytes && std::isalnum(static_cast<unsigned char>(text[0])) &&
           std::ranges::all_of(text, is_name_byte) && !resembles_key(std::string(text) + ':');
}

std::string parse_pool_name(std::string_view text) {
    return plain_name(text, max_pool_name_bytes, "a pool's name");
}

std::string parse_plain_name(std::string_view text) {
    return plain_name(text, max_volume_name_bytes, "a name");
}

/// The rules are those of lvm(8), under "valid names".
std::string parse_lvm_name(std::string_view text) {
    const auto is_allowed = [](unsigned char byte) { return is_name_byte(byte) || byte == '+'; };
    if (text.empty() || text.size() > max_lvm_name_bytes || text[0] == '-' || text == "." || text == ".." ||
        !std::ranges::all_of(text, is_allowed))
        throw Error("expected a name as `lvs` shows it, without a path");
    return std::string(text);
}

VolumeName VolumeName::parse(std::string_view text) {
    const size_t slash = text.find('/');
    if (slash == std::string_view::npos) throw Error("expected the pool first, as in POOL/NAME");
    const std::string_view rest = text.substr(slash + 1);
    const size_t at = rest.find('@');
    VolumeName parsed{parse_pool_name(text.substr(0, slash)), parse_plain_name(rest.substr(0, at))};
    if (at != std::string_view::npos) parsed.snapshot = parse_plain_name(rest.substr(at + 1));
    return parsed;
}

VolumeName VolumeName::parse_volume(std::string_view text) {
    VolumeName parsed = parse(text);
    if (parsed.is_snapshot()) throw Error("expected a volume, POOL/NAME, and not a snapshot");
    return parsed;
}

VolumeName VolumeName::parse_snapshot(std::string_view text) {
    VolumeName parsed = parse(text);
    if (!parsed.is_snapshot()) throw Error("expected a snapshot, as POOL/NAME@SNAPSHOT");
    return parsed;
}

std::string nqn_prefix_of(const VolumeName& volume) {
    return fmt::format("{}{}:{}:", nqn_start, volume.pool, volume.name);
}

bool is_nqn_of_a_volume(std::string_view nqn) {
    return nqn.starts_with(nqn_start) && std::ranges::count(nqn.substr(nqn_start.size()), ':') == 2;
}

}  // namespace nvmeofd::config
