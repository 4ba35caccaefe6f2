#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

/// `before` and `after` hold one subsystem at most. Returns whether a namespace that `after` adds or changes
/// may share a disk or an identifier with another subsystem, in the configuration or in the state. Such an
/// edit has to be checked and applied against the whole configuration.
bool may_affect_others(const Exports& exports, const config::Config& before, const config::Config& after);

}  // namespace nvmeofd::control
