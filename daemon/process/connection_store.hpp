#pragma once

#include "daemon/process/service_manager.hpp"
#include "nvmf/transport/saved_connections.hpp"

/// Keeps TCP connections in systemd's descriptor store from one process to the next: their sockets, and one
/// file in memory that describes them. Whatever goes wrong only closes connections, so nothing here throws.
namespace nvmeofd::process {

/// The caller must not use the sockets afterwards.
void store_connections(ServiceManager& manager, transport::SavedConnections saved);

/// Takes them out of the store, so that no later process gets them. Call it before storing anything.
transport::SavedConnections take_connections(ServiceManager& manager);

}  // namespace nvmeofd::process
