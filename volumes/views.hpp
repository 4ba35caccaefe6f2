#pragma once

#include "volumes/protocol.hpp"

/// Results as volumes/openapi.json describes them. A remote client is told no path.
namespace nvmeofd::volumes {

/// `served` is the daemon's part, or null.
Json volume_view(const Record& record, const Json& served, const Caller& caller);
Json snapshot_view(const Record& record);
Json pool_view(const ManagedPool& pool, const Caller& caller);

/// In place of a message that may name a path or another client's volume.
inline constexpr const char* see_the_server =
    "the server's administrator can see why, in its log or in `nvmeofctl health`";

}  // namespace nvmeofd::volumes
