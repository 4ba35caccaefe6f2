#pragma once

#include "csi/host/fabric.hpp"

namespace nvmeofd::csi {

/// Starts a thread that deletes each controller of the node that the server refuses as it reconnects.
///
/// Linux 6.12 does that itself. Linux 6.1 retries for ever, so a fenced node could neither end its pods nor
/// unmount. Only the kernel's log tells a refusal from an outage.
void watch_for_refusals(const std::string& node);

}  // namespace nvmeofd::csi
