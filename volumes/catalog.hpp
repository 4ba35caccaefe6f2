#pragma once

#include <functional>
#include <mutex>

#include "daemon/state/volume_record.hpp"

namespace nvmeofd::volumes {

using config::VolumeName;
using Record = state::VolumeRecord;

/// The records of all volumes and snapshots, a file for each. Any thread may call it. A change is durable
/// when it returns, and queries do not wait for it.
class Catalog {
public:
    struct Totals {
        uint64_t volumes = 0;
        uint64_t snapshots = 0;
        uint64_t provisioned = 0;
    };

    /// Make it only with the service's lock.
    explicit Catalog(state::Directory directory);

    /// Reads the files again.
    void load();

    /// Names a file that could not be read. While there is one, no name is known to be free.
    std::optional<std::string> damage() const;

    std::optional<Record> find(const VolumeName& name) const;

    /// The first `most` that `wanted` accepts, in order of name.
    std::vector<Record> select(const std::function<bool(const Record&)>& wanted,
                               size_t most = SIZE_MAX) const;
    Totals totals(const std::string& pool) const;

    void add(const Record& record);

    /// Returns the changed record, or nothing if there is none.
    std::optional<Record> update(const VolumeName& name, const std::function<void(Record&)>& change);
    void erase(const Record& record);

private:
    void write(const Record& record);

    const state::Directory directory_;
    std::mutex write_mutex_;  ///< taken before the next
    mutable std::mutex mutex_;
    std::map<VolumeName, Record> records_;
    std::optional<std::string> damage_;
};

}  // namespace nvmeofd::volumes
