#pragma once

#include <condition_variable>
#include <functional>

#include "core/storage/ceph/session.hpp"
#include "daemon/disks/loop.hpp"

namespace nvmeofd::disks {

/// The images of one subsystem's ANA group: keeps a session with their cluster, and updates its lease.
/// It belongs to the control thread, and has at most one job on a worker.
class Group : public std::enable_shared_from_this<Group> {
public:
    using Session = storage::ceph::Session;

    struct Settings {
        storage::ceph::PoolAddress address;
        Session::LeaseParams params;

        // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated comparison with 0 for one
        auto operator<=>(const Settings&) const = default;
    };

    /// Whether the group's images can be opened and served now.
    struct Status {
        std::shared_ptr<Session> session;  ///< null without a connection; `problem` says why
        bool owner = false;
        std::string problem;
        int code = 0;  ///< the errno value for `problem`
    };

    /// `name` is for the log. `changed` says that every image has to be opened anew.
    Group(Loop& loop, Workers& workers, Settings settings, std::string name,
          std::function<void(const Group&)> changed);

    /// The first call starts it.
    void set_eligibility(Session::Eligibility eligibility);

    /// Gives the lease up once its images are closed, and then ends.
    void retire();

    /// Whether it still has a lease to give up.
    bool has_lease() const { return role_ != Session::Role::standby; }

    /// For workers. Waits, a few seconds at most, for the first answer from the cluster.
    Status status() const;

    const Settings& settings() const { return settings_; }

private:
    struct Update;

    void update();
    void updated(Result<Update> result);
    void after(Duration delay, void (Group::*step)());
    void report_timeout();
    void publish(const Status& status);

    Loop& loop_;
    Workers& workers_;
    const Settings settings_;
    const std::string name_;
    const std::function<void(const Group&)> changed_;

    Session::Eligibility eligibility_;
    std::shared_ptr<Session> session_;
    Session::Role role_ = Session::Role::standby;
    bool busy_ = false;
    bool retired_ = false;
    uint64_t timer_ = 0;  ///< the number of the latest timer; earlier ones are ignored

    mutable std::mutex mutex_;
    mutable std::condition_variable published_;
    std::optional<Status> status_;
};

}  // namespace nvmeofd::disks
