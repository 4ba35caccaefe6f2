#pragma once

#include "daemon/control/observer.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

/// A line for each listener and namespace that should be serving and is not, and for the state directory.
std::vector<std::string> export_problems(const Exports& exports);

/// Those, and whatever else an administrator should look into.
std::vector<std::string> all_problems(const Exports& exports, const LastReload& last_reload,
                                      const Observation& seen);

/// One line, for `systemctl status`.
std::string summary(const Exports& exports);

}  // namespace nvmeofd::control
