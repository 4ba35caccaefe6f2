#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

target::Settings target_settings(const Exports& exports);

}  // namespace nvmeofd::control
