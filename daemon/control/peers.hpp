#pragma once

#include "daemon/control/exports.hpp"

/// What makes several gateways look like one subsystem to hosts, with nothing but the configuration in
/// common.
namespace nvmeofd::control {

/// A gateway numbers its ports from above this, so that all of them tell hosts the same.
target::PortId port_base(unsigned gateway);

/// Adds the other gateways' listeners, for discovery, and keeps to this gateway's controller ids.
void add_peers(target::Settings& settings, const config::Config& config);

/// Tells the gateway which groups hosts can reach here.
void offer_groups(disks::Gateway& gateway, const Exports& exports);

}  // namespace nvmeofd::control
