#pragma once

#include "config/model.hpp"
#include "core/random.hpp"
#include "core/storage/open.hpp"
#include "daemon/state/state.hpp"

namespace nvmeofd::control {

/// A namespace that left the configuration without a reload or `unexport`, as when a purge of the package
/// deletes its drop-in. Hosts and reservations still refer to its identity.
struct EarlierExport {
    state::NamespaceId id;
    target::Identity identity;
    uint32_t block_size = 0;
    std::optional<std::string> serial;  ///< of its subsystem
};

/// The earlier export of `found`. Nothing if there are several, or if only its path identifies the disk.
std::optional<EarlierExport> find_earlier_export(const config::Config& config, const state::State& state,
                                                 const config::Namespace& wanted,
                                                 const storage::Fingerprint& found);

/// Reverting a failed export as `id` retires the disk, as `unexport` does. This restores its earlier entry.
/// Returns whether the state needs saving.
bool restore_earlier_export(state::State& state, const EarlierExport& earlier, const state::NamespaceId& id);

/// The NQN of a disk's own subsystem: the last part of its path, for people, and a random part, as another
/// server may have a disk of that name (section 4.5).
std::string default_nqn(const std::string& path, Random& random);

// A reconnecting host resends its queued writes by NSID before it checks the namespace's identity. So an NSID
// that has been served is not given to another disk.

/// The lowest NSID that the subsystem has never used, or else the one retired longest ago. Throws Error if
/// all are configured.
uint32_t choose_nsid(const config::Config& config, const state::State& state, const std::string& nqn);

/// A warning, if hosts may know `id` as another disk than the one at `location`.
std::optional<std::string> reuse_warning(const state::State& state, const state::NamespaceId& id,
                                         const std::string& location);

}  // namespace nvmeofd::control
