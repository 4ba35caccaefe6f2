#pragma once

#include "config/model.hpp"
#include "core/random.hpp"
#include "daemon/state/state.hpp"

/// What a new configuration does to the state.
namespace nvmeofd::state {

/// How many removed namespaces are remembered, in case they come back.
inline constexpr size_t retired_disks_kept = 8192;

/// A line for each identifier that two namespaces would share, counting stored identities.
std::vector<std::string> identity_clashes(const State& state, const config::Config& config);

/// Stores a serial for each subsystem that has none. Returns whether any is random, and so has to be saved.
bool add_serials(State& state, const config::Config& config, Random& random);

/// Retires `removed`, lets entries and `disable` follow their disk to another NSID, and drops what
/// `config` has no more use for. A namespace that is merely absent stays as it is: a daemon that was
/// started on the wrong file must forget nothing. Entries outside `scope` stay as they are.
void reconcile(State& state, const config::Config& config, const std::set<NamespaceId>& removed,
               const config::Scope& scope = {});

/// Every identifier that `config` sets, as identifiers_of() writes it.
std::set<std::string> configured_identifiers(const config::Config& config);

/// `config` with the stored serials, identities and block sizes filled in. RAM disks are left out, as their
/// identity ends with their contents.
config::Config with_identities(config::Config config, const State& state);

}  // namespace nvmeofd::state
