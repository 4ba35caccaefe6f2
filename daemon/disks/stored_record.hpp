#pragma once

#include "nvmf/target/reservations/record.hpp"

namespace nvmeofd::disks {

/// A RecordStore that a BackingDisk can also load.
class StoredRecord : public target::RecordStore {
public:
    struct Loaded {
        target::NamespaceRecord record;
        bool has_file = false;  ///< in the state directory
    };

    /// Blocks. Throws Error if the record is damaged or lost. The caller holds the disk, so that no earlier
    /// holder can still change the record.
    virtual Loaded load(bool expects_file) = 0;

    /// A save has failed, and may have left its record behind. The target's record cannot be relied on until
    /// the namespace has been opened again. Any thread may ask.
    virtual bool is_in_doubt() const = 0;

    bool is_current() const override { return !is_in_doubt(); }
};

}  // namespace nvmeofd::disks
