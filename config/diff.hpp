#pragma once

#include "config/model.hpp"

namespace nvmeofd::config {

struct Change {
    enum class Kind {
        listener_added,
        listener_removed,
        listener_changed,  ///< its name or ANA states; a listener is known by its endpoint
        referrals_changed,
        subsystem_added,    ///< followed by a change for each of its hosts and namespaces
        subsystem_removed,  ///< preceded by a change for each of them
        subsystem_changed,
        host_added,
        host_removed,
        host_changed,  ///< its keys or limits; a key file's contents are not looked at
        denial_added,  ///< of a host, in every subsystem
        denial_removed,
        namespace_added,
        namespace_removed,
        namespace_repointed,  ///< another type, path, identifier or block size
        namespace_shrunk,
        namespace_grown,
        namespace_changed,
        setting_changed,  ///< pollers, rdma, metrics or log_level
    };

    Kind kind;
    std::string description;  ///< one printable line, never holding a key

    /// What it concerns; empty or zero where that does not apply.
    std::string listener;
    std::string subsystem;
    std::string host;
    uint32_t nsid = 0;

    /// Some host can no longer connect as it did, see a namespace or write to it: `host`, if that is set.
    bool withdraws_access = false;
    bool needs_restart = false;

    /// Whether hosts that use the namespace lose their disk, or part of it.
    bool is_destructive() const {
        return kind == Kind::namespace_removed || kind == Kind::namespace_repointed ||
               kind == Kind::namespace_shrunk;
    }
};

/// What it takes to get from one valid configuration to another. The order of entries is no change.
///
/// An identifier or block size that only one side gives is a namespace_changed, as it may just spell
/// out what is stored. Fill the stored ones into `before` to have a different value count as repointing.
std::vector<Change> diff(const Config& before, const Config& after);

}  // namespace nvmeofd::config
