#pragma once

#include "daemon/disks/backends.hpp"
#include "daemon/disks/gateway.hpp"
#include "daemon/disks/keeper.hpp"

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
    Keeper& keeper;
    Backends& backends;
};

/// One configured namespace's hold on its disk. It opens the disk, checks that it is the right one,
/// makes the identity durable, serves it, watches it, and closes it once the target has let go.
///
/// It has at most one job on a worker, besides the closing, so a hung disk costs two threads at most.
class Volume {
public:
    /// What a volume needs from the others.
    class Neighbours {
    public:
        virtual ~Neighbours() = default;
        virtual const Volume* holder_of(const std::string& place) const = 0;
        virtual const Volume* owner_of(const std::string& fingerprint) const = 0;

        /// Whether a namespace that was removed has yet to close this volume's disk.
        virtual bool is_still_closing(const Volume& volume) const = 0;
        virtual Duration check_interval() const = 0;
        virtual const Gateway& gateway() const = 0;

        /// Something about it has changed; republish() follows if the target has to hear of it.
        virtual void progressed(const Volume& volume) = 0;
        virtual void republish() = 0;
    };

    Volume(const Services& services, Neighbours& neighbours, state::NamespaceId id, config::Namespace wanted);
    Volume(const Volume&) = delete;
    Volume& operator=(const Volume&) = delete;

    /// Starts whatever is due.
    void advance();

    /// For a change that leaves the disk and its identity as they are.
    void reconfigure(config::Namespace wanted);

    /// Measures the disk now, rather than at its next turn.
    void check();

    /// At first, at an administrator's word, and when an image's group changes hands: closes the disk, and
    /// goes by the state again.
    void restart();

    /// Also forgives a flush that has failed by now. One that fails as the disk closes still counts.
    void reopen();

    /// Closes the disk for good. The volume may be destroyed once it is idle().
    void retire();

    const state::NamespaceId& id() const { return id_; }
    const config::Namespace& wanted() const { return wanted_; }
    Condition condition() const { return condition_; }
    const std::string& problem() const { return problem_; }

    /// What hosts see, with or without a disk. Nothing until there is a durable identity.
    const std::optional<state::KnownDisk>& listed() const { return listed_; }

    /// Identity, size, disk and record. Nothing while it is not listed.
    std::optional<target::NamespaceSettings> settings() const;

    /// Of the disk that it opened last, right or wrong.
    const std::string& place() const { return place_; }
    const storage::Fingerprint& fingerprint() const { return fingerprint_; }
    const storage::Geometry& geometry() const { return geometry_; }
    const std::string& access() const { return access_; }

    bool flush_failed() const;

    /// Whether it is online only to be listed, while another gateway serves it.
    bool is_standby() const { return condition_ == Condition::online && image_ && image_->standby; }
    bool is_open() const { return disk_ != nullptr; }
    bool idle() const { return !busy_ && !held_; }

    /// Since when it has been carrying out a request. Nothing once the outcome is known.
    std::optional<Time> unsettled_since() const { return unsettled_since_; }
    Time due() const;

private:
    struct Attempt;
    struct Prepared;

    template <class Work, class Then>
    void run_job(Work work, Then then);

    void open();
    void opened(Attempt attempt);
    void recognise(uint32_t opened_block_size);
    void prepare(const state::KnownDisk& found);
    void remember(state::KnownDisk found, Prepared prepared);
    void serve(const state::KnownDisk& found);
    void measure();
    void resize(const storage::Geometry& geometry);

    void hold(std::unique_ptr<storage::Disk> disk);
    void let_go();
    void closed(Result<bool> flushed);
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
    state::KnownDisk* known() const;

    const Services services_;
    Neighbours& neighbours_;
    const state::NamespaceId id_;
    config::Namespace wanted_;

    Condition condition_ = Condition::waiting;
    std::string problem_;
    std::optional<state::KnownDisk> listed_;

    std::shared_ptr<storage::Disk> disk_;  ///< the target gets it only while online
    std::string place_;
    storage::Fingerprint fingerprint_;
    storage::Geometry geometry_;
    std::string access_;
    std::optional<ImageState> image_;
    target::NamespaceRecord record_;
    std::shared_ptr<target::RecordStore> store_;
    bool opened_read_only_ = false;
    uint32_t block_size_hint_ = 0;
    std::string measure_problem_;

    bool busy_ = false;  ///< with a job, or with saving the state
    bool held_ = false;  ///< from opening until the disk has been closed, which can be long after let_go()
    bool retired_ = false;
    bool must_grow_ = false;
    bool was_served_ = false;  ///< the held disk, so that it needs a sync
    bool forgiven_ = false;    ///< the held disk's failures
    uint64_t epoch_ = 0;       ///< a job from an earlier one is about a disk that we have let go
    Time due_{};
    Duration retry_pause_{};
    std::optional<Time> unsettled_since_;
};

}  // namespace nvmeofd::disks
