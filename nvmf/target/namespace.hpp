#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "core/workers.hpp"
#include "nvmf/target/io/throttle.hpp"
#include "nvmf/target/io/write_gate.hpp"
#include "nvmf/target/settings.hpp"

namespace nvmeofd::target {

/// The state of a namespace that all pollers share. It outlives changes of disk and settings, not identity.
class Namespace : public std::enable_shared_from_this<Namespace> {
public:
    Namespace(std::string subsystem, uint32_t nsid) : subsystem(std::move(subsystem)), nsid(nsid) {}

    /// Flushes `disk` on a worker, and calls `done` there with whether it succeeded. Concurrent calls share
    /// one worker, so that a hung disk blocks only one.
    void sync(Workers& workers, std::shared_ptr<storage::Disk> disk, std::function<void(bool)> done);

    /// Made at the first call, as its table takes 32 KiB. That takes a lock, so keep the reference.
    WriteGate& gate();

    const std::string subsystem;
    const uint32_t nsid;
    RateLimiter rate_limiter;

private:
    struct Sync {
        std::shared_ptr<storage::Disk> disk;
        std::function<void(bool)> done;
    };

    void run_syncs();

    std::mutex mutex_;
    std::unique_ptr<WriteGate> gate_;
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

    /// The ANA status that fails every command through this controller, or success.
    Status path_status() const;
    Status read_status() const;
    Status write_status() const;
    Status flush_status() const;
};

}  // namespace nvmeofd::target
