#pragma once

#include <functional>
#include <mutex>

#include "daemon/disks/image.hpp"
#include "daemon/disks/loop.hpp"

namespace nvmeofd::disks {

class Group;

/// This daemon's share in serving RBD images: a Group for each ANA group that has any. A daemon that is
/// not configured as a gateway is the only one of its kind, and home to all its groups.
///
/// It belongs to the control thread, but for open().
class Gateway {
public:
    using Reachable = std::function<bool(const config::Subsystem&, uint32_t ana_group)>;
    using Ready = std::function<bool(const state::NamespaceId&)>;

    /// `moved` says that an image has to be closed and opened again.
    Gateway(Loop& loop, Workers& workers, Random& random,
            std::function<void(const state::NamespaceId&)> moved);

    /// Returns the namespaces that have gone from one group to another.
    std::set<state::NamespaceId> apply(const config::Config& config);

    /// A gateway takes only the groups that hosts can reach through it, and hands on the others. It asks
    /// for one back only if all its images are ready here.
    void offer(const config::Config& config, const Reachable& reachable, const Ready& ready);

    /// See open_image().
    OpenedImage open(const state::NamespaceId& id, const config::Namespace& wanted,
                     const std::string& expected) const;

    /// Whether the groups that are no longer configured have given up their leases.
    bool idle() const;

private:
    using Members = std::map<state::NamespaceId, std::shared_ptr<Group>>;

    void group_changed(const Group& group) const;

    Loop& loop_;
    Workers& workers_;
    Random& random_;
    const std::function<void(const state::NamespaceId&)> moved_;
    std::vector<std::weak_ptr<Group>> retired_;

    mutable std::mutex mutex_;  ///< between open() and changes
    Members members_;
};

}  // namespace nvmeofd::disks
