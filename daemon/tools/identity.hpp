#pragma once

#include "daemon/tools/target_options.hpp"
#include "nvmf/host/controller.hpp"

namespace nvmeofd::tools {

/// Checks the options and reads the files that they name. Throws Error.
host::ControllerOptions controller_options(const TargetOptions& options);

}  // namespace nvmeofd::tools
