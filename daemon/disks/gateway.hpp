#pragma once

#include <functional>
#include <mutex>

#include "daemon/disks/backends.hpp"

namespace nvmeofd::storage::ceph {
class Session;
}

namespace nvmeofd::disks {

class Group;

/// The backend for RBD images. It keeps a Group for each ANA group that has images. A daemon that is not
/// configured as a gateway is the home of all its groups.
///
/// It belongs to the control thread, but for open() and probe().
class Gateway final : public Backend {
public:
    using Reachable = std::function<bool(const config::Subsystem&, uint32_t ana_group)>;
    using Ready = std::function<bool(const NamespaceId&)>;

    Gateway(Loop& loop, Workers& workers, Random& random) : loop_(loop), workers_(workers), random_(random) {}

    /// `moved` says that an image has to be closed and opened again. Set it before apply().
    void on_move(std::function<void(const NamespaceId&)> moved) { moved_ = std::move(moved); }

    /// Returns the namespaces that have gone from one group to another.
    std::set<NamespaceId> apply(const config::Config& config);

    /// A gateway acquires only the groups that hosts can reach through it, and releases the others. It
    /// requests a group back only if all its images are ready here.
    void offer(const config::Config& config, const Reachable& reachable, const Ready& ready);

    Opened open(const Request& request) override;
    storage::OpenedDisk probe(const Request& request) override;
    std::string_view wrong_disk_remedy() const override {
        return "to serve this image, reload without the namespace, and then with it and without the old "
               "identity";
    }

    /// Whether the groups that are no longer configured have given up their leases.
    bool idle() const;

private:
    using Members = std::map<NamespaceId, std::shared_ptr<Group>>;

    void group_changed(const Group& group) const;

    Loop& loop_;
    Workers& workers_;
    Random& random_;
    std::function<void(const NamespaceId&)> moved_;
    std::vector<std::weak_ptr<Group>> retired_;

    mutable std::mutex mutex_;  ///< between open() and changes
    Members members_;
};

/// Blocks, and fails as core/storage/open.hpp says. An image is labelled the first time.
///
/// One that lacks the `expected` fingerprint, if there is one, is neither labelled nor claimed: it comes
/// back on standby and without a label, to be refused.
Backend::Opened open_image(const std::shared_ptr<storage::ceph::Session>& session,
                           const config::Namespace& wanted, bool standby, Random& random,
                           const std::string& expected = {});

}  // namespace nvmeofd::disks
