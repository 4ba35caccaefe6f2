#pragma once

#include "volumes/remote_server.hpp"

namespace nvmeofd::volumes {

/// Owns all parts of the volume service. It is never destroyed, because its threads may be stuck in a pool.
/// It has no orderly stop either: every step is safe against SIGKILL, so a signal simply ends the process.
class Service {
public:
    /// Waits a moment for an earlier process to release the records. Throws Error.
    Service(const state::Directory& directory, const std::string& daemon_socket);

    /// Serves `socket`, and looks after the pools. With `leave_when_unneeded`, it returns once there is no
    /// pool and no client.
    void run(FileDescriptor socket, bool leave_when_unneeded);

private:
    void tend();
    void start_recovery(const std::shared_ptr<ManagedPool>& pool);
    void report(const std::optional<std::string>& problem, bool even_if_unchanged);

    const FileDescriptor lock_;
    const DaemonClient daemon_;
    Catalog catalog_;
    PoolSet pools_;
    Provisioner provisioner_{catalog_, pools_, daemon_};
    const Parts parts_{catalog_, pools_, daemon_, provisioner_};
    RemoteServer remote_{parts_};
    std::optional<Acceptor> local_;

    std::map<std::string, std::weak_ptr<void>> recoveries_;  ///< by pool: alive while its thread runs
    std::string epoch_;
    Time next_round_;
    Json reported_;
    std::set<std::string> logged_;
};

}  // namespace nvmeofd::volumes
