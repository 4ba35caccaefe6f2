#pragma once

#include "daemon/control/survey.hpp"

namespace nvmeofd::control {

struct PlannedChange {
    std::string description;
    bool destructive = false;
    bool needs_restart = false;
    std::set<std::string> hosts;  ///< connected ones that it takes something from
};

struct Plan {
    std::vector<PlannedChange> changes;
    Commit commit;

    bool needs_force() const;

    /// Throws a Refusal that names the hosts, if needs_force().
    void refuse_if_in_use() const;
};

/// What it would take to put `next` in force. Throws a Refusal where two namespaces would share a disk
/// or an identity.
Plan make_plan(const Exports& exports, std::shared_ptr<const Configuration> next, const Survey& survey);

/// Throws a Refusal where `config` cannot go with `state`.
void check_identities(const state::State& state, const config::Config& config);

/// The connected hosts that see a namespace.
std::set<std::string> hosts_using(const Exports& exports, const disks::Volume& volume);

/// A line for each connected host that has no usable path to one of its namespaces but through `port`.
std::vector<std::string> hosts_depending_on(const Exports& exports, const Port& port);

/// Whether the administrator lets an ANA group's I/O through `port`.
bool carries_io(const Exports& exports, const Port& port, uint32_t ana_group);

/// `"a", "b"`.
std::string quote_each(const std::set<std::string>& names);

}  // namespace nvmeofd::control
