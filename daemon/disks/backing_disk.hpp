#pragma once

#include "daemon/disks/backends.hpp"
#include "daemon/disks/disk_state.hpp"
#include "daemon/disks/state_store.hpp"

namespace nvmeofd::disks {

enum class Condition { online, waiting, disabled, wrong_disk, failed };
inline constexpr std::array all_conditions{Condition::online, Condition::waiting, Condition::disabled,
                                           Condition::wrong_disk, Condition::failed};
std::string_view name_of(Condition condition);

inline constexpr std::string_view flush_failure_advice =
    "a flush has failed, so writes may have been lost, and Flush and FUA will keep failing; check the disk "
    "and the data, then reopen it with `nvmeofctl enable`";

struct Services {
    Loop& loop;
    Workers& workers;
    Random& random;
    StateStore& state_store;
    Backends& backends;
};

/// The disk behind one configured namespace. This class opens it, checks its fingerprint, stores its
/// identity, serves it, measures it periodically, and closes it once the target has released it.
/// disk_state.hpp has the states and transitions.
///
/// It has at most one job on a worker, besides the closing, so a hung disk costs two threads at most.
class BackingDisk {
public:
    /// What a BackingDisk needs from the DiskManager.
    class Manager {
    public:
        virtual ~Manager() = default;

        /// The holder has the disk open now. The owner has its fingerprint stored. Either may be null.
        virtual const BackingDisk* holder_of(const std::string& place) const = 0;
        virtual const BackingDisk* owner_of(const storage::Fingerprint& fingerprint) const = 0;

        /// Whether a removed namespace still has the same disk open.
        virtual bool is_still_closing(const BackingDisk& disk) const = 0;
        virtual Duration check_interval() const = 0;

        /// Called after every step of `disk`. republish() is called as well if the target needs new settings.
        virtual void progressed(const BackingDisk& disk) = 0;
        virtual void republish(const NamespaceId& id) = 0;

        /// Calls BackingDisk::check() by id, for callbacks that may outlive the BackingDisk.
        virtual void check(const NamespaceId& id) = 0;
    };

    BackingDisk(const Services& services, Manager& manager, NamespaceId id, config::Namespace wanted);
    BackingDisk(const BackingDisk&) = delete;
    BackingDisk& operator=(const BackingDisk&) = delete;

    /// Starts whatever is due.
    void advance();

    /// For a change that leaves the disk and its identity as they are.
    void reconfigure(config::Namespace wanted);

    /// Measures the disk now, rather than at its next turn.
    void check();

    /// Closes the disk, and reopens it unless it is disabled. Called for each newly configured namespace, by
    /// nvmeofctl's commands and on gateway failover.
    void restart();

    /// Like restart(), but clears the flush-failed flag. A flush that fails during the close sets it again.
    void reopen();

    /// Closes the disk permanently. The object may be destroyed once it is idle().
    void retire();

    const NamespaceId& id() const { return id_; }
    const config::Namespace& wanted() const { return wanted_; }
    bool is_online() const { return is_in<Online>(state_); }
    Condition condition() const { return is_online() ? Condition::online : offline_condition_; }

    /// Why it is offline or, if it is online, why reopening it would fail. Empty if all is well.
    const std::string& problem() const { return problem_; }

    /// Whether it waits for another process to release the disk. That may be an earlier daemon with stuck
    /// writes.
    bool is_held_elsewhere() const { return condition() == Condition::waiting && found_busy_; }

    /// Whether it serves a disk that its path no longer leads to.
    bool has_stale_path() const { return is_online() && !problem_.empty(); }

    /// The identity and size that hosts see, even while the disk is offline. Nothing until the identity
    /// is durable.
    const std::optional<KnownDisk>& listed() const { return listed_; }

    /// Identity, size, disk and record. Nothing while it is not listed.
    std::optional<target::NamespaceSettings> settings() const;

    /// These describe the disk that was opened last, even if it was refused. For place() see place_of();
    /// access() is the I/O mode, such as "direct".
    const std::string& place() const { return place_; }
    const storage::Fingerprint& fingerprint() const { return fingerprint_; }
    const storage::Geometry& geometry() const { return geometry_; }
    const std::string& access() const { return access_; }

    bool flush_failed() const;
    std::optional<storage::Health> health() const {
        return is_online() ? open_disk()->disk->health() : std::nullopt;
    }

    /// Whether it is open only so that hosts see the namespace. Another gateway serves its I/O.
    bool is_standby() const { return is_online() && open_disk()->standby; }
    bool is_open() const { return open_disk() != nullptr; }
    bool idle() const { return is_in<Closed>(state_); }

    /// When the pending open, close or resize was requested. Nothing once it has succeeded or failed.
    std::optional<Time> unsettled_since() const { return unsettled_since_; }
    Time due() const;

private:
    struct Attempt;
    struct Prepared;
    struct Measured;

    /// The deleter of an open disk. It may run on a poller, so it only hands the disk to a worker.
    struct Closer {
        void operator()(storage::Disk* released) const;

        BackingDisk* owner;
        Services services;
        bool needs_sync;  ///< the disk has been online
    };

    void enter(DiskState next);
    const OpenDisk* open_disk() const;

    template <class Work, class Then>
    void run_job(Work work, Then then) {
        job_pending_ = true;
        in_background(services_.workers, services_.loop, std::move(work),
                      [this, then = std::move(then)](auto result) { end_job([&] { then(result.take()); }); });
    }

    /// Skips `then` if the disk is closing. If `then` throws, give_up() takes the disk offline.
    void end_job(const std::function<void()>& then);

    // In backing_disk_opening.cpp, in the order in which they run.
    void open();
    void close_unwanted(Attempt attempt);
    void opened(Attempt attempt);
    void log_creation() const;
    bool refuse_if_wrong(const storage::Fingerprint& found);  ///< returns whether it gave up
    void identify(uint32_t opened_block_size, const std::optional<state::Label>& label);
    void prepare(const KnownDisk& found);
    void store_identity(KnownDisk found, Prepared prepared);
    void saved(const KnownDisk& found, const std::string& problem);
    void log_identity(const KnownDisk& found) const;
    void serve(const KnownDisk& found, OpenDisk open);

    void measure();
    void note_measurement(const Measured& measured);
    void note_path(const Measured& measured);
    void resize(const storage::Geometry& geometry);

    std::shared_ptr<storage::Disk> share(std::unique_ptr<storage::Disk> disk);
    void close(bool ignore_flush_failure = false);
    void synced(Result<bool> flushed);
    void closed();
    void give_up(Condition condition, const std::string& problem);
    void give_up(const std::exception& error);
    void note_flush_failure();
    void store_flush_failure();

    void begin_request();
    void list_from_state();
    Time next_check() const;
    Duration longer_retry_pause(Duration longest);
    std::string disk_name() const;
    bool may_create() const;
    bool stays_closed() const { return retired_ || offline_condition_ == Condition::disabled; }
    state::State& current_state() const { return services_.state_store.current(); }
    KnownDisk* known() const;

    const Services services_;
    Manager& manager_;
    const NamespaceId id_;
    config::Namespace wanted_;

    DiskState state_;
    bool job_pending_ = false;  ///< on a worker, or a save of the state
    bool retired_ = false;

    /// The outcome of the last try or request. It is reported throughout the next try.
    Condition offline_condition_ = Condition::waiting;
    std::string problem_;
    bool found_busy_ = false;
    std::optional<KnownDisk> listed_;

    // These describe the disk that was opened last, and outlast its closing.
    std::string place_;
    storage::Fingerprint fingerprint_;
    storage::Geometry geometry_;
    std::string access_;

    uint32_t block_size_hint_ = 0;  ///< for the next try
    Time due_{};
    Duration retry_pause_{};
    std::optional<Time> unsettled_since_;
};

}  // namespace nvmeofd::disks
