#pragma once

#include "csi/host/fabric.hpp"

namespace nvmeofd::csi {

/// Starts a thread that deletes each controller of the host that the server refuses as it reconnects.
///
/// Linux 6.12 does that itself. Linux 6.1 retries for ever, so a fenced node's pods hang, and their old
/// writes land if the volume is published to that node again. Only the kernel's log tells a refusal from an
/// outage.
void watch_for_refusals(const HostName& host);

}  // namespace nvmeofd::csi
