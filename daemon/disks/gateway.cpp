#include "daemon/disks/gateway.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "daemon/disks/group.hpp"
#include "daemon/state/durable_file.hpp"

namespace nvmeofd::disks {
namespace {

storage::ceph::PoolAddress pool_of(const config::Image& image) {
    return {image.ceph_config, image.user, image.pool, image.rados_namespace};
}

Group::Settings group_of(const config::Config& config, const std::string& nqn,
                         const config::Namespace& wanted) {
    const config::Gateway gateway = config.gateway.value_or(config::Gateway{});
    // A single daemon may have several connections for one ANA group, and each needs a lease of its own.
    const std::string key =
        config.gateway ? nqn : fmt::format("{}\n{}\n{}", nqn, wanted.image.user, wanted.image.ceph_config);
    return {pool_of(wanted.image),
            {.group = fmt::format("nvmeofd.group.{}.{}", state::short_digest(key), wanted.ana_group),
             .gateway = gateway.id,
             .lease = std::chrono::seconds(gateway.lease_seconds)}};
}

}  // namespace

Gateway::Gateway(Loop& loop, Workers& workers, Random& random,
                 std::function<void(const state::NamespaceId&)> moved)
    : loop_(loop), workers_(workers), random_(random), moved_(std::move(moved)) {}

std::set<state::NamespaceId> Gateway::apply(const config::Config& config) {
    std::map<Group::Settings, std::shared_ptr<Group>> groups;
    for (const auto& [id, group] : members_) groups[group->settings()] = group;

    Members members;
    std::set<const Group*> used;
    for (const config::Subsystem& subsystem : config.subsystems) {
        for (const config::Namespace& wanted : subsystem.namespaces) {
            if (wanted.type != config::NamespaceType::rbd) continue;
            const Group::Settings settings = group_of(config, subsystem.nqn, wanted);
            std::shared_ptr<Group>& group = groups[settings];
            if (!group) {
                group = std::make_shared<Group>(
                    loop_, workers_, settings,
                    fmt::format("ANA group {} of {}", wanted.ana_group, quote(subsystem.nqn)),
                    [this](const Group& changed) { group_changed(changed); });
                group->wish({.willing = !config.gateway, .home = !config.gateway});
            }
            members[{subsystem.nqn, wanted.nsid}] = group;
            used.insert(group.get());
        }
    }
    std::unique_lock lock(mutex_);
    const Members former = std::exchange(members_, std::move(members));
    lock.unlock();

    std::erase_if(retired_, [](const std::weak_ptr<Group>& group) { return group.expired(); });
    for (const auto& [settings, group] : groups) {
        if (used.contains(group.get())) continue;
        group->retire();
        retired_.push_back(group);
    }
    std::set<state::NamespaceId> regrouped;
    for (const auto& [id, group] : members_) {
        const auto old = former.find(id);
        if (old != former.end() && old->second != group) regrouped.insert(id);
    }
    return regrouped;
}

void Gateway::offer(const config::Config& config, const Reachable& reachable, const Ready& ready) {
    if (!config.gateway) return;
    std::set<const Group*> unready;
    for (const auto& [id, group] : members_) {
        if (!ready(id)) unready.insert(group.get());
    }
    for (const config::Subsystem& subsystem : config.subsystems) {
        std::set<uint32_t> seen;
        for (const config::Namespace& wanted : subsystem.namespaces) {
            const auto member = members_.find({subsystem.nqn, wanted.nsid});
            if (member == members_.end() || !seen.insert(wanted.ana_group).second) continue;
            member->second->wish({.willing = reachable(subsystem, wanted.ana_group),
                                  .home = config.home_of(subsystem, wanted.ana_group) == config.gateway->id,
                                  .ready = !unready.contains(member->second.get())});
        }
    }
}

void Gateway::group_changed(const Group& group) const {
    for (const auto& [id, own] : members_) {
        if (own.get() == &group) moved_(id);
    }
}

OpenedImage Gateway::open(const state::NamespaceId& id, const config::Namespace& wanted,
                          const std::string& expected) const {
    std::unique_lock lock(mutex_);
    const auto member = members_.find(id);
    const std::shared_ptr<const Group> group = member == members_.end() ? nullptr : member->second;
    lock.unlock();
    if (!group || group->settings().address != pool_of(wanted.image))
        throw Error("it is no longer configured", ENOENT);

    const Group::Standing standing = group->standing();
    if (!standing.session) throw Error(standing.problem, standing.code);
    if (!standing.owner && !group->settings().terms.gateway)
        throw Error("another daemon has the lease on its ANA group, or had it until a moment ago", EBUSY);
    return open_image(standing.session, wanted, !standing.owner, random_, expected);
}

bool Gateway::idle() const {
    return std::ranges::none_of(retired_, [](const std::weak_ptr<Group>& retired) {
        const std::shared_ptr<Group> group = retired.lock();
        return group && group->has_lease();
    });
}

}  // namespace nvmeofd::disks
