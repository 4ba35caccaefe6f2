#pragma once

#include "config/model.hpp"
#include "core/random.hpp"
#include "daemon/state/state.hpp"

/// What a new configuration does to the state.
namespace nvmeofd::state {

/// How many removed namespaces are remembered, in case they come back.
inline constexpr size_t retired_disks_kept = 8192;

/// A line for each identifier that two namespaces would share, one of them by way of the state.
std::vector<std::string> identity_clashes(const State& state, const config::Config& config);

/// Gives a serial to each subsystem that has none.
void add_serials(State& state, const config::Config& config, Random& random);

/// Retires `removed`, lets entries follow their configured identity to another NSID, and drops what
/// `config` has no more use for. A namespace that is merely absent stays as it is: a daemon that was
/// started on the wrong file must forget nothing.
void reconcile(State& state, const config::Config& config, const std::set<NamespaceId>& removed);

/// `config` with what is stored spelled out. RAM disks are left alone, as their identity ends with
/// their contents.
config::Config with_identities(config::Config config, const State& state);

}  // namespace nvmeofd::state
