#pragma once

#include "daemon/control/exports.hpp"

/// What connected hosts lose when the configuration in force gives way to `next`.
namespace nvmeofd::control {

/// Whether the controller's host is still admitted, on a listener that still serves its subsystem.
bool stays_connected(const Exports& exports, const config::Config& next,
                     const target::ControllerInfo& controller);

/// Throws a Refusal that names each host which would lose a path or the sight of a disk. A reload takes these
/// away without --force, and goes on doing so for the scripts that rely on it.
void refuse_losses(const Exports& exports, const config::Config& before, const Configuration& next);

}  // namespace nvmeofd::control
