#pragma once

#include "nvmf/transport/saved_connections.hpp"

/// The stored form of the TCP connections that outlast a restart. It names each socket by its cookie.
namespace nvmeofd::state {

std::string encode(const transport::SavedConnections& saved);

/// Moves the sockets that it names out of `sockets`, and leaves those empty that are not there. Throws Error
/// as formats.hpp says.
transport::SavedConnections decode_connections(std::string_view text,
                                               std::map<uint64_t, net::Socket>& sockets);

}  // namespace nvmeofd::state
