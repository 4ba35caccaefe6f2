#pragma once

#include <sys/types.h>

#include <filesystem>

#include "core/file_descriptor.hpp"
#include "daemon/state/state.hpp"
#include "tests/sim/seeded/journal.hpp"
#include "tests/support/settings.hpp"

namespace nvmeofd::sim {

/// A disk is a file, and is known by its inode whatever its name.
using DiskId = ino_t;
using Uuid = decltype(target::Identity::uuid);

/// What hosts have been shown of each disk. It sees all settings that the target is given, and holds
/// them against promises 1 and 4. While it exists, it stands in for fsync and fdatasync.
class DiskModel {
public:
    explicit DiskModel(Journal& journal);
    DiskModel(const DiskModel&) = delete;
    DiskModel& operator=(const DiskModel&) = delete;
    ~DiskModel();

    /// Nothing if there is no such file.
    std::optional<DiskId> disk_at(const std::filesystem::path& path);
    DiskId disk_behind(storage::Disk& disk);

    void check(const test::Settings& settings);

    /// Whether the state may have dropped a disk that the model remembers, as it is allowed to.
    bool has_outgrown_the_state() const;
    size_t disks_served_as(const state::NamespaceId& id) const {
        return served_at_.contains(id) ? served_at_.at(id).size() : 0;
    }

    // Faults.

    void fail_next_flush(DiskId disk) { disks_.at(disk).fails_next_flush = true; }
    /// The `nth` fsync from now, which is a step of writing state, a record or a drop-in. 0 is none.
    void fail_fsync(unsigned nth) { fsyncs_until_failure_ = nth; }
    bool fsync_fails();
    bool flush_fails(int descriptor);

    // What hosts and the administrator have done.

    void record_saved(const Uuid& uuid, const target::NamespaceRecord& record);
    /// The configuration now gives the namespace this identity.
    void pinned(const state::NamespaceId& id, const Uuid& uuid);
    void exported(const Uuid& uuid) { exported_.insert(uuid); }
    /// `enable` or `adopt` has named the namespace, which may concern the disk of `uuid` or `at_path`.
    void may_forgive(const state::NamespaceId& id, std::optional<Uuid> uuid, std::optional<DiskId> at_path);
    /// It did concern this disk. A flush that has failed since may_forgive() still counts.
    void forgiven(DiskId disk);
    /// Until end_adoption(), the namespace's identity may go to `disk`.
    void begin_adoption(const state::NamespaceId& id, DiskId disk) { adopting_.emplace(id, disk); }
    void end_adoption(std::optional<Uuid> adopted_as);

    /// The daemon has had the time and the means to store all that it has seen.
    void all_is_stored();
    void daemon_killed();
    void state_lost();

private:
    enum class Flushes { worked, failed, failed_and_stored, unknown };

    struct Disk {
        FileDescriptor anchor;  ///< so that no other file gets its inode
        size_t number = 0;
        Flushes flushes = Flushes::worked;
        bool fails_next_flush = false;
    };

    struct Bearer {
        DiskId disk = 0;
        target::NamespaceRecord record;
    };

    void check_identity(const state::NamespaceId& id, const Uuid& uuid, DiskId disk, bool is_new_file);
    void check_flush_failure(const state::NamespaceId& id, Disk& disk, bool flagged);

    Journal& journal_;
    std::map<DiskId, Disk> disks_;
    std::map<Uuid, Bearer> bearers_;
    std::map<std::pair<state::NamespaceId, DiskId>, Uuid> identities_;  ///< that a disk must get back
    std::map<state::NamespaceId, std::vector<DiskId>> served_at_;       ///< each once, the latest last
    std::set<Uuid> exported_;
    std::set<std::weak_ptr<storage::Disk>, std::owner_less<>> openings_;
    std::optional<std::pair<state::NamespaceId, DiskId>> adopting_;
    unsigned fsyncs_until_failure_ = 0;
};

}  // namespace nvmeofd::sim
