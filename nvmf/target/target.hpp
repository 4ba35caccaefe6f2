#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "core/random.hpp"
#include "core/workers.hpp"
#include "nvmf/target/settings.hpp"
#include "nvmf/target/statistics.hpp"

namespace nvmeofd::target {

class Shard;
class Subsystem;
struct Catalogue;

struct ControllerInfo {
    std::string subsystem;  ///< may be the discovery NQN
    uint16_t id = 0;
    HostIdentity host;
    PortId port = 0;
    std::string peer;  ///< the address of its admin queue's other end
    unsigned io_queues = 0;
    bool authenticated = false;
    Time since;
};

/// Connect commands and authentications that were turned down.
struct Refusals {
    std::atomic<uint64_t> unknown_subsystem = 0;
    std::atomic<uint64_t> host_not_allowed = 0;
    std::atomic<uint64_t> authentication_failed = 0;
};

/// The NVM subsystems and the discovery subsystem, whatever transport reaches them. Commands run
/// in shards, one to a poller; this is what they share. Any thread may call it, and nothing blocks.
class Target {
public:
    Target(const Clock& clock, Random& random, Workers& workers);
    ~Target();

    /// Serves `settings` from now on: every command that starts later sees them. Connected hosts
    /// hear of what changed, and those no longer allowed are disconnected. One caller at a time.
    void apply(const Settings& settings);

    std::vector<ControllerInfo> controllers() const;

    /// Ends a controller's association; its host is free to connect again. False if there is none.
    bool disconnect(const std::string& subsystem, uint16_t controller_id);

    /// The present reservations and write protection.
    std::optional<NamespaceRecord> record(const std::string& subsystem, uint32_t nsid) const;

    /// Asks every shard. `done` runs on the last poller to answer.
    void collect_usage(std::function<void(std::vector<Usage>)> done);

    /// `failed` runs on a poller, at most once a second for each namespace and poller, when a disk
    /// fails an operation: a cue to check whether it has gone. Set it before the pollers run.
    using DiskFailed = std::function<void(const std::string& subsystem, uint32_t nsid, storage::Outcome)>;
    void on_disk_failure(DiskFailed failed) { disk_failed_ = std::move(failed); }

    Refusals& refusals() { return refusals_; }

    // For shards.

    /// Only while no poller runs.
    void add(Shard& shard) { shards_.push_back(&shard); }
    void remove(Shard& shard) { std::erase(shards_, &shard); }

    std::shared_ptr<const Catalogue> catalogue() const;
    std::shared_ptr<Subsystem> find(std::string_view nqn) const;
    const DiskFailed& disk_failed() const { return disk_failed_; }
    Random& random() const { return random_; }
    Workers& workers() const { return workers_; }
    Time started() const { return started_; }

private:
    using Subsystems = std::map<std::string, std::shared_ptr<Subsystem>, std::less<>>;

    Subsystems subsystems() const;

    Random& random_;
    Workers& workers_;
    const Time started_;
    std::vector<Shard*> shards_;
    DiskFailed disk_failed_;
    Refusals refusals_;

    mutable std::mutex mutex_;
    Subsystems subsystems_;
    std::shared_ptr<const Catalogue> catalogue_;
};

}  // namespace nvmeofd::target
