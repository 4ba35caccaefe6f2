#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

/// The ports, and the settings of `subsystems`. Those that are not configured are listed as removed.
target::Update target_settings(const Exports& exports, std::set<std::string> subsystems);

// Gateways present one subsystem to hosts, and share nothing but the configuration.

/// A gateway's port ids start above this, so that all gateways report the same ids.
target::PortId port_base(unsigned gateway);

/// Adds the other gateways' listeners, for discovery. Returns their ids, in the order of `peer_listeners`.
std::vector<target::PortId> add_peer_ports(target::PortTable& table, const config::Config& config);

/// Narrows the controller ids to this gateway's share. The shares do not depend on the number of gateways, so
/// adding one moves none.
void limit_controller_ids(target::SubsystemSettings& subsystem, unsigned gateway);

/// Tells the gateway which groups hosts can reach here.
void offer_groups(disks::Gateway& gateway, const Exports& exports);

}  // namespace nvmeofd::control
