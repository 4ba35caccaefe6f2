#pragma once

#include "daemon/state/directory.hpp"

/// `deny` takes a host out of a drop-in, which leaves no trace there. This log keeps an older backup from
/// putting the host back.
namespace nvmeofd::backup {

struct Denial {
    std::string subsystem;  ///< empty for all
    std::string host;       ///< empty for any host that is not listed

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated comparison with 0 for one
    auto operator<=>(const Denial&) const = default;
};

/// When each was last made, in nanoseconds since 1970.
using Denials = std::map<Denial, int64_t>;

/// The time that a backup gives an entry of `denied_hosts` that no command made. It tells a standby that the
/// entry is not its own, and so goes with the next backup that lacks it.
inline constexpr int64_t written_by_hand = 0;

/// Beyond these, the oldest are forgotten. Those on volumes count apart, as Kubernetes makes one for each
/// pod.
inline constexpr size_t denials_kept = 16384;
inline constexpr size_t detachments_kept = 1024;

// These block, and throw Error. One writer at a time.

Denials load_denials(const state::Directory& directory);

/// Logs denials that are made now.
void log_denials(const state::Directory& directory, const std::vector<Denial>& made);

/// For a deleted volume, whose denials would push others out of the log.
void forget_denials(const state::Directory& directory, const std::string& subsystem);

/// Adds those of another log. Its entries that were written by hand replace the present ones.
void merge_denials(const state::Directory& directory, const Denials& more);

}  // namespace nvmeofd::backup
