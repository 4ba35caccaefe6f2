#pragma once

#include "daemon/control/observer.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

/// Whether the disk is smaller than its configured size: growing it failed, or it was truncated.
bool is_short(const BackingDisk& disk);

/// The bits of an SSD's critical warning, in words (section 5.16.1.3).
std::vector<std::string> critical_warnings(const storage::Health& health);

/// A line for each listener and namespace that should be serving and is not, and for the state directory.
std::vector<std::string> export_problems(const Exports& exports);

/// export_problems(), plus hung commands, unresponsive pollers and a failed reload.
std::vector<std::string> all_problems(const Exports& exports, const LastReload& last_reload,
                                      const Observation& seen);

/// A line for each host, of one subsystem or of all, that is connected with a key that has been replaced.
std::vector<std::string> outdated_keys(const Exports& exports,
                                       const std::optional<std::string>& subsystem = {});

/// What works now, and would not after a restart. None of it makes the daemon unhealthy.
std::vector<std::string> all_warnings(const Exports& exports);

/// Whether it has listeners, and all of them are drained.
bool is_drained(const Exports& exports, const config::Subsystem& subsystem);

/// all_warnings(), plus broken files and what an administrator has switched off and may have forgotten.
std::vector<std::string> health_warnings(const Exports& exports, const FileCheck& files);

/// One line, for `systemctl status`.
std::string summary(const Exports& exports);

}  // namespace nvmeofd::control
