#pragma once

#include <set>

#include "config/model.hpp"

namespace nvmeofd::control {

/// What an edit of the subsystem `nqn` does, for the administrator who asked for it: a line for each
/// listener and host that comes or goes, and for all access that is gained or lost.
std::vector<std::string> describe_effects(const config::Config& before, const config::Config& after,
                                          const std::string& nqn, const std::set<std::string>& connected);

}  // namespace nvmeofd::control
