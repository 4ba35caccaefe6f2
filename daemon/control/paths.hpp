#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

/// By subsystem and host, for the hosts that have any. A path is a listener and an address of the host, with
/// I/O queues between them. A host that reconnects has two controllers on one path for a while.
std::map<std::pair<std::string, std::string>, size_t> count_paths(const Exports& exports);

}  // namespace nvmeofd::control
