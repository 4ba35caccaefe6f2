#pragma once

#include "volumes/daemon_client.hpp"
#include "volumes/managed_pool.hpp"

namespace nvmeofd::volumes {

/// The pools and clients of the configuration that the daemon has in force. Any thread may call it.
class PoolSet {
public:
    using Pools = std::vector<std::shared_ptr<ManagedPool>>;

    PoolSet(state::Directory directory, Catalog& catalog, const DaemonClient& daemon)
        : directory_(std::move(directory)), catalog_(catalog), daemon_(daemon) {}

    /// Asks the daemon. It comes before every request, so that a reload takes effect at once. Returns a text
    /// that changes when the daemon restarts or restores a backup.
    std::string refresh();

    Pools all() const;

    /// Throws `not_found`.
    std::shared_ptr<ManagedPool> require(const std::string& name) const;
    std::optional<config::RemoteManagement> remote_management() const;

private:
    void apply(const config::Config& config);

    const state::Directory directory_;
    Catalog& catalog_;
    const DaemonClient& daemon_;

    std::mutex refresh_mutex_;  ///< for the next five; taken before `mutex_`
    uint64_t asked_ = 0;
    uint64_t applied_ = 0;
    std::string text_;
    std::string epoch_;
    std::map<std::string, PoolLock> locks_;  ///< never removed, as a pool may outlive its configuration

    mutable std::mutex mutex_;
    Pools pools_;
    std::optional<config::RemoteManagement> remote_management_;
};

/// It holds the service's own lock too. The records' folder does not, as its absence tells a restore of a
/// loss.
std::filesystem::path locks_folder(const state::Directory& directory);

[[noreturn]] void refuse_pool(const std::string& name);

}  // namespace nvmeofd::volumes
