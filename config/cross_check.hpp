#pragma once

#include "config/load.hpp"
#include "config/node.hpp"

namespace nvmeofd::config {

/// Reports conflicts between the entries of `loaded.config`. It skips the empty and zero values that earlier
/// errors left. If not `complete`, a file could not be parsed, so missing entries are not reported.
void cross_check(Loaded& loaded, bool complete = true);

/// Warns of NQNs in a listener's "subsystems" that name nothing. It needs every subsystem.
void check_served_subsystems(Loaded& loaded);

/// Refuses what several gateways cannot serve safely, and moves the other gateways' listeners from
/// Config::listeners to Config::peer_listeners.
void arrange_gateways(Loaded& loaded);

}  // namespace nvmeofd::config
