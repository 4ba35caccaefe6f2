#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "core/random.hpp"
#include "core/workers.hpp"
#include "nvmf/target/admin/discovery_log.hpp"
#include "nvmf/target/io/write_pause.hpp"
#include "nvmf/target/statistics.hpp"

namespace nvmeofd::target {

class PollGroup;
class Subsystem;

struct ControllerInfo {
    std::string subsystem;  ///< may be the discovery NQN
    uint16_t id = 0;
    HostIdentity host;
    PortId port = 0;
    std::string peer;  ///< the address of its admin queue's other end
    unsigned io_queues = 0;
    bool authenticated = false;
    bool key_outdated = false;  ///< a key that it last authenticated with has been replaced since
    Time since;
    Transport transport = Transport::rdma;
    bool tls = false;
    bool tls_key_outdated = false;  ///< its TLS key has been replaced or removed since
};

/// Which writes to wait for. What is not given matches all.
struct DrainScope {
    std::optional<std::string> subsystem;
    std::optional<std::string> host;
    std::optional<uint32_t> nsid;
    std::optional<PortId> port;
};

/// Connect commands and authentications that were turned down.
struct Refusals {
    std::atomic<uint64_t> unknown_subsystem = 0;
    std::atomic<uint64_t> host_not_allowed = 0;
    std::atomic<uint64_t> authentication_failed = 0;
};

/// The NVM subsystems and the discovery subsystem, whatever transport reaches them. Commands run
/// in poll groups, one to a poller; this is what they share. Any thread may call it, and nothing blocks.
class Target {
public:
    Target(const Clock& clock, Random& random, Workers& workers);

    /// Every command that starts later sees the update. Connected hosts are notified of changes, and those no
    /// longer allowed are disconnected. One caller at a time. `applied` runs on the last poller to process
    /// the update, or within this call if there is no poll group. It does not wait for any disk.
    void apply(const Update& update, std::function<void()> applied = {});

    /// Of one subsystem, or of all.
    std::vector<ControllerInfo> controllers(const std::optional<std::string>& nqn = {}) const;

    /// Ends a controller's association; its host is free to connect again. False if there is none.
    bool disconnect(const std::string& subsystem, uint16_t controller_id);

    /// Runs `done` on a poller once no write in `scope` that an earlier apply() or disconnect() has forbidden
    /// can still land. A write is forbidden if its host may no longer write to that disk by that path, or was
    /// disconnected. That includes writes of the host's earlier controllers. Allowed writes are not waited
    /// for. A hung disk delays `done` without limit. It never runs if the poll groups are destroyed first.
    void when_drained(std::function<void()> done, const DrainScope& scope = {});

    /// See WritePause. Null if the namespace has no open disk.
    std::unique_ptr<WritePause> pause_writes(const std::string& subsystem, uint32_t nsid,
                                             std::function<void(bool)> flushed) const;

    /// The present reservations and write protection.
    std::optional<NamespaceRecord> record(const std::string& subsystem, uint32_t nsid) const;

    /// Asks every poll group. `done` runs on the last poller to answer.
    void collect_usage(std::function<void(std::vector<Usage>)> done);

    /// `failed` runs on a poller, at most once a second for each namespace and poller, when a disk
    /// fails an operation: a cue to check whether it has gone. Set it before the pollers run.
    using DiskFailed = std::function<void(const std::string& subsystem, uint32_t nsid, storage::Outcome)>;
    void on_disk_failure(DiskFailed failed) { disk_failed_ = std::move(failed); }

    /// The keys with which a host may start TLS for a subsystem. For discovery any of the host's will do.
    std::vector<auth::TlsCredentials> tls_credentials(const std::string& host,
                                                      const std::string& subsystem) const;

    Refusals& refusals() { return refusals_; }

    // For poll groups.

    /// Only while no poller runs.
    void add(PollGroup& poll_group) { poll_groups_.push_back(&poll_group); }
    void remove(PollGroup& poll_group) { std::erase(poll_groups_, &poll_group); }

    const DiscoveryLog& discovery_log() const { return discovery_log_; }
    std::shared_ptr<Subsystem> find(std::string_view nqn) const;
    const DiskFailed& disk_failed() const { return disk_failed_; }
    Random& random() const { return random_; }
    Workers& workers() const { return workers_; }
    Time started() const { return started_; }

private:
    using Done = std::function<void()>;

    std::vector<std::shared_ptr<Subsystem>> subsystems() const;
    void serve(const SubsystemSettings& settings);
    void stop_serving(const std::string& nqn);

    /// Runs `ask` on every poll group's thread. `done` runs once each has called the callback given to `ask`.
    void ask_poll_groups(const std::function<void(PollGroup&, const Done&)>& ask, Done done);

    Random& random_;
    Workers& workers_;
    const Time started_;
    std::vector<PollGroup*> poll_groups_;
    DiskFailed disk_failed_;
    Refusals refusals_;
    DiscoveryLog discovery_log_;
    std::shared_ptr<const PortTable> ports_ = std::make_shared<PortTable>();  ///< only apply() uses it

    mutable std::mutex mutex_;
    std::map<std::string, std::shared_ptr<Subsystem>, std::less<>> subsystems_;
};

}  // namespace nvmeofd::target
