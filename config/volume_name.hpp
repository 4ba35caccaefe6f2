#pragma once

#include <compare>
#include <string>
#include <string_view>

/// The names of pools, volumes and snapshots. They reach file names, NQNs and the arguments of LVM's tools.
namespace nvmeofd::config {

inline constexpr size_t max_pool_name_bytes = 32;
inline constexpr size_t max_volume_name_bytes = 63;  ///< and of a snapshot

/// Whether it has only letters, digits, '.', '_' and '-', and starts with a letter or a digit. It must not
/// end in a key's prefix, as an NQN made from it would be taken for a key.
bool is_plain_name(std::string_view text, size_t max_bytes);

/// Each returns `text`, or throws Error as the parsers of values.hpp do.
std::string parse_pool_name(std::string_view text);
std::string parse_plain_name(std::string_view text);
std::string parse_lvm_name(std::string_view text);

/// "POOL/NAME", or "POOL/NAME@SNAPSHOT".
struct VolumeName {
    std::string pool;
    std::string name;
    std::string snapshot;

    static VolumeName parse(std::string_view text);
    static VolumeName parse_volume(std::string_view text);
    static VolumeName parse_snapshot(std::string_view text);

    bool is_snapshot() const { return !snapshot.empty(); }
    VolumeName volume() const { return {pool, name}; }
    std::string text() const { return pool + '/' + name + (is_snapshot() ? '@' + snapshot : ""); }

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated comparison with 0 for one
    auto operator<=>(const VolumeName&) const = default;
};

/// A volume is the only namespace of its own subsystem, whose NQN is this and a random part.
std::string nqn_prefix_of(const VolumeName& volume);
bool is_nqn_of_a_volume(std::string_view nqn);
inline constexpr unsigned volume_nsid = 1;

}  // namespace nvmeofd::config
