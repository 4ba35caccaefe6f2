#pragma once

#include "ctl/tools/target_options.hpp"

namespace nvmeofd::tools {

/// Walks the steps from the route to a read, and prints each on standard output. It never writes.
/// Returns the exit status: 0, or 1 if a step failed. Throws Error for options that make no sense.
int run_probe(const TargetOptions& options);

}  // namespace nvmeofd::tools
