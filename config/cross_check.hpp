#pragma once

#include "config/load.hpp"

namespace nvmeofd::config {

/// Reports what is wrong between the entries of `loaded.config`. It passes over the empty and zero
/// values that earlier errors left. Unless it is `complete`, a file could not be parsed, and what
/// seems to be missing may be in there.
void cross_check(Loaded& loaded, bool complete = true);

}  // namespace nvmeofd::config
