#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "core/workers.hpp"
#include "nvmf/target/settings.hpp"
#include "nvmf/target/throttle.hpp"
#include "nvmf/target/write_gate.hpp"

namespace nvmeofd::target {

/// What all pollers share about a namespace for as long as it keeps its identity, whichever disk and
/// settings it has.
class Namespace : public std::enable_shared_from_this<Namespace> {
public:
    Namespace(std::string subsystem, uint32_t nsid) : subsystem(std::move(subsystem)), nsid(nsid) {}

    /// Flushes `disk` on a worker, where `done` then learns whether that worked. Calls share a worker,
    /// so that a hung disk holds one and no more.
    void sync(Workers& workers, std::shared_ptr<storage::Disk> disk, std::function<void(bool)> done);

    const std::string subsystem;
    const uint32_t nsid;
    WriteGate gate;
    Timetable timetable;

private:
    struct Sync {
        std::shared_ptr<storage::Disk> disk;
        std::function<void(bool)> done;
    };

    void run_syncs();

    std::mutex mutex_;
    std::vector<Sync> syncs_;
    bool syncing_ = false;
};

/// A namespace as it is configured now. It holds the disk open, so keep it no longer than a command.
struct Listing {
    NamespaceSettings settings;
    std::shared_ptr<Namespace> shared;

    uint64_t blocks() const { return settings.geometry.size / settings.block_size; }
};

/// A namespace as one controller sees it now.
struct NamespaceView {
    std::shared_ptr<const Listing> listing;
    uint32_t ana_group = 0;
    AnaState ana_state = AnaState::optimized;
    Access granted = Access::read_write;   ///< by the administrator, to this host
    Access reserved = Access::read_write;  ///< by the reservation, to this host
    bool write_protected = false;          ///< for whatever reason

    const NamespaceSettings& settings() const { return listing->settings; }

    bool record_is_stale() const { return settings().store && !settings().store->is_current(); }

    /// Why no command can use it through this controller, if so.
    Status path_status() const;
    Status read_status() const;
    Status write_status() const;
    Status flush_status() const;
};

}  // namespace nvmeofd::target
