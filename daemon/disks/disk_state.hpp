#pragma once

#include <variant>

#include "core/storage/disk.hpp"
#include "daemon/disks/stored_record.hpp"

/// The states of a BackingDisk, and the transitions between them.
namespace nvmeofd::disks {

/// What every state with an open disk has.
struct OpenDisk {
    std::shared_ptr<storage::Disk> disk;  ///< its last owner has it closed on a worker
    std::shared_ptr<StoredRecord> store;  ///< null on standby, and without a state directory
    bool read_only = false;
    bool standby = false;
    target::NamespaceRecord record;  ///< as it was loaded
};

/// No disk is open and no job is pending.
struct Closed {};

/// A worker opens the disk.
struct Opening {};

/// The disk is checked against the stored state, and then a worker loads its record and grows it.
struct Identifying : OpenDisk {};

/// A new identity is being made durable. No host may see it before that.
struct Saving : OpenDisk {};

/// Only in this state does the target get the disk. A worker measures it from time to time.
struct Online : OpenDisk {
    bool must_grow = false;       ///< the configuration has changed its size
    bool relocated = false;       ///< the configuration has changed its path
    std::string measure_problem;  ///< so that it is logged once
};

/// It waits for the pending job, whose result is dropped, and for the disk to be released, synced and closed.
struct Closing {
    bool holds_disk = false;
    bool ignores_flush_failure = false;  ///< an administrator has cleared it
};

using DiskState = std::variant<Closed, Opening, Identifying, Saving, Online, Closing>;

template <class... States>
bool is_in(const DiskState& state) {
    return (std::holds_alternative<States>(state) || ...);
}

/// Closing leads only to Closed, so a late result can never be taken for that of a later try.
inline bool is_transition(const DiskState& from, const DiskState& to) {
    if (is_in<Opening>(to)) return is_in<Closed>(from);
    if (is_in<Identifying>(to)) return is_in<Opening>(from);
    if (is_in<Saving>(to)) return is_in<Identifying>(from);
    if (is_in<Online>(to)) return is_in<Identifying, Saving>(from);
    if (is_in<Closing>(to)) return is_in<Opening, Identifying, Saving, Online>(from);
    return is_in<Closing>(from);
}

}  // namespace nvmeofd::disks
