#pragma once

#include "rpc/claims.hpp"
#include "volumes/pool_set.hpp"

namespace nvmeofd::volumes {

struct WantedSize {
    uint64_t least = 0;

    /// If it is given, any size up to it will do. Otherwise a volume that is larger is a refusal.
    std::optional<uint64_t> most;
};

struct AttachRequest {
    VolumeName name;
    config::Host host;
    bool read_only = false;
    state::AttachmentTerms terms;
    bool dry_run = false;
};

struct CreateRequest {
    VolumeName name;
    WantedSize size;  ///< 0 for that of the source
    std::optional<uint32_t> block_size;
    std::optional<VolumeName> source;
    std::string label;
    bool dry_run = false;
};

/// The operations on volumes and snapshots. Any thread may call it. Each blocks until its result is durable
/// and served, returns whether it changed anything, and throws a Refusal or an Error.
///
/// An operation claims the name that it changes, and holds the pool's lock while it changes disks. A source
/// is not claimed: the lock keeps it from being removed or grown. The process may die at any point, and
/// settle() then removes what was not acknowledged.
class Provisioner {
public:
    Provisioner(Catalog& catalog, const PoolSet& pools, const DaemonClient& daemon)
        : catalog_(catalog), pools_(pools), daemon_(daemon) {}

    bool create(const CreateRequest& request);
    bool resize(const VolumeName& name, const WantedSize& size, bool dry_run);

    /// For a volume or a snapshot.
    bool remove(const VolumeName& name, bool dry_run);

    // In attachments.cpp. They have claims of their own and take no lock, so a hung pool cannot delay a
    // fence.

    bool attach(const AttachRequest& request);
    bool detach(const VolumeName& name, const std::optional<std::string>& host, bool dry_run);

    // In snapshots.cpp.

    /// All are cut at one instant.
    bool snapshot(const std::vector<VolumeName>& names, bool dry_run);

    // In recovery.cpp.

    /// Settles every record of the pool that no operation is working on, and has the daemon serve each
    /// volume. It logs what fails.
    void recover(ManagedPool& pool);

private:
    /// Call it with the claim. Finishes or removes a record that is not ready, and returns what is left.
    std::optional<Record> settle(const VolumeName& name, bool dry_run = false);

    /// As settle(), after a failure, which it does not hide.
    void clean_up(const VolumeName& name) noexcept;
    void restore_service(ManagedPool& pool, const VolumeName& name);

    Record require_ready(const VolumeName& name) const;
    void refuse_on_standby(const std::string& pool) const;
    static Record new_record(const VolumeName& name, const ManagedPool& pool);

    /// The record of a copy of `source`, with the size that hosts see.
    Record new_copy(const VolumeName& name, const Record& source, const ManagedPool& pool) const;
    void make_disk(const CreateRequest& request, ManagedPool& pool);

    Catalog& catalog_;
    const PoolSet& pools_;
    const DaemonClient& daemon_;
    rpc::Claims claims_;
};

}  // namespace nvmeofd::volumes
