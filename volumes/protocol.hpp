#pragma once

#include "volumes/provisioner.hpp"

/// The commands of docs/volumes.md, without their sockets.
namespace nvmeofd::volumes {

inline constexpr size_t max_request_bytes = 64 * KiB;

/// Who asks. The default is root on this machine.
struct Caller {
    std::optional<config::RemoteClient> client;

    /// The address at which a client has reached us. It stands for a listener's wildcard.
    std::string local_address;

    bool may_use(const std::string& pool) const { return !client || config::contains(client->pools, pool); }
};

struct Parts {
    const Catalog& catalog;
    PoolSet& pools;
    const DaemonClient& daemon;
    Provisioner& provisioner;
};

bool is_command(std::string_view name);

/// Blocks until it is done, and throws. Refresh the pools first.
Json run_command(const Parts& parts, const Caller& caller, const std::string& command,
                 rpc::Arguments& arguments);

}  // namespace nvmeofd::volumes
