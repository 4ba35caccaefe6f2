#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

/// The disks at a configuration's new paths. A disk that is absent, busy or hung has no entry.
struct DiskProbe {
    disks::Places places;

    /// Only for namespaces that have a stored fingerprint to compare with.
    std::map<NamespaceId, storage::Fingerprint> fingerprints;
};

/// Probes each new path on its own worker, read-only. Takes at most disk_timeout, unless it has to start an
/// SSD.
Async<DiskProbe> probe_disks(const Exports& exports, const config::Config& next);

struct PlannedChange {
    std::string description;
    bool destructive = false;
    bool needs_restart = false;
    std::set<std::string> hosts;  ///< the connected hosts that lose access

    /// The description, and the hosts.
    std::string text() const;
    bool needs_force() const { return destructive && !hosts.empty(); }
};

struct Plan {
    std::vector<PlannedChange> changes;
    std::vector<target::DrainScope> withdrawn;  ///< where the changes may forbid a write
    Commit commit;

    bool needs_force() const;

    /// Throws a Refusal that names the hosts, if needs_force().
    void refuse_if_in_use() const;
};

/// Plans the change from `before`, the running configuration within the scope of `next`. Throws a Refusal if
/// two namespaces would share a disk or an identity.
Plan make_plan(const Exports& exports, const config::Config& before, Configuration next,
               const DiskProbe& probe);

/// Throws a Refusal if `config` and `state` would give two namespaces the same identifier.
void check_identities(const state::State& state, const config::Config& config);

/// The connected hosts that see a namespace.
std::set<std::string> hosts_using(const Exports& exports, const BackingDisk& disk);

/// A line for each connected host that has no usable path to one of its namespaces but through `port`.
std::vector<std::string> hosts_depending_on(const Exports& exports, const Port& port);

/// Whether the administrator lets an ANA group's I/O through `port`.
bool carries_io(const Exports& exports, const Port& port, uint32_t ana_group);

/// `"a", "b"`.
std::string quote_each(const std::set<std::string>& names);

}  // namespace nvmeofd::control
