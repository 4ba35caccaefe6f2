#include "daemon/control/plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "config/diff.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "daemon/control/losses.hpp"
#include "daemon/control/refusal.hpp"
#include "daemon/state/identity.hpp"
#include "daemon/state/reconcile.hpp"

namespace nvmeofd::control {
namespace {

struct ProbeResult {
    std::string place;
    std::optional<storage::Fingerprint> fingerprint;
};

ProbeResult look_at(disks::Backends& backends, const NamespaceId& id, const config::Namespace& wanted,
                    bool identify) {
    ProbeResult result{disks::place_of(location_of(wanted))};
    try {
        if (identify) result.fingerprint = backends.peek(id, wanted).fingerprint;
    } catch (const Error&) {
        // The disk stays unidentified. Its BackingDisk reports the error when it opens it.
        result.fingerprint.reset();
    }
    return result;
}

using Controllers = DataPlane::Controllers;

std::map<std::string, Controllers> controllers_by_subsystem(const Exports& exports,
                                                            const config::Scope& scope = {}) {
    std::map<std::string, Controllers> controllers;
    for (target::ControllerInfo& controller : exports.data_plane().controllers(scope)) {
        controllers[controller.subsystem].push_back(std::move(controller));
    }
    return controllers;
}

template <class Predicate>
std::set<std::string> hosts_where(const Controllers& controllers, Predicate predicate) {
    std::set<std::string> hosts;
    for (const target::ControllerInfo& controller : controllers) {
        if (predicate(controller)) hosts.insert(controller.host.nqn);
    }
    return hosts;
}

std::set<std::string> hosts_seeing(const Controllers& controllers, const BackingDisk& disk) {
    return hosts_where(controllers, [&](const auto& controller) {
        return disk.listed() && disk.wanted().access(controller.host.nqn) != config::Access::none;
    });
}

void check_places(const Exports& exports, const config::Scope& scope,
                  const std::map<NamespaceId, const config::Namespace*>& next, const DiskProbe& probe) {
    std::map<std::string, NamespaceId> users;
    for (const auto& [id, wanted] : next) {
        const BackingDisk* disk = exports.disks().find(id);
        const bool stays = disk && disk->is_online() && location_of(disk->wanted()) == location_of(*wanted);
        if (stays) users.emplace(disk->place(), id);
    }
    std::vector<std::string> mistakes;
    for (const auto& [id, place] : probe.places) {
        const BackingDisk* holder = exports.disks().holder_of(place);
        if (holder && !config::covers(scope, holder->id().subsystem)) users.emplace(place, holder->id());
        const auto [user, added] = users.emplace(place, id);
        if (added) continue;
        mistakes.push_back(fmt::format("{}: {} is already exported as {}", next.at(id)->origin.text(),
                                       printable(location_of(*next.at(id))), user->second.text()));
    }
    if (!mistakes.empty()) {
        throw Refusal(Refusal::Kind::invalid_config, "the configuration exports a disk twice",
                      std::move(mistakes));
    }
}

/// A change of ANA state or group counts, as it can close a path.
bool may_forbid_writes(const config::Change& change) {
    using Kind = config::Change::Kind;
    return change.withdraws_access || change.is_destructive() || change.kind == Kind::namespace_changed ||
           change.kind == Kind::listener_changed;
}

class Planner {
public:
    Planner(const Exports& exports, const config::Config& before, Configuration next, const DiskProbe& probe)
        : exports_(exports),
          before_(before),
          probe_(probe),
          controllers_(controllers_by_subsystem(exports, next.scope)) {
        const bool scoped = next.scope.has_value();
        plan_.commit = {.configuration = std::move(next),
                        .places = probe.places,
                        .changes_all = false,
                        .changes_disks = !scoped};
        state::for_each_namespace(next_config(), [&](const NamespaceId& id, const config::Namespace& wanted) {
            next_[id] = &wanted;
            // Every change retries the offline disks in its scope.
            const disks::BackingDisk* disk = exports.disks().find(id);
            plan_.commit.changes_disks |= disk && disk->condition() != disks::Condition::online;
        });
    }

    Plan run() && {
        check_places(exports_, plan_.commit.configuration.scope, next_, probe_);
        for (const config::Change& change : config::diff(before_, next_config())) {
            note_extent(change);
            PlannedChange planned{.description = change.description, .needs_restart = change.needs_restart};
            if (change.nsid) {
                plan_namespace(change, planned);
            } else if (change.withdraws_access) {
                planned.hosts = hosts_losing_access(change);
            }
            plan_.changes.push_back(std::move(planned));
            if (may_forbid_writes(change)) plan_.withdrawn.push_back(scope_of(change));
        }
        add_rotated_keys();
        return std::move(plan_);
    }

private:
    const config::Config& next_config() const { return plan_.commit.configuration.config; }

    void note_extent(const config::Change& change) {
        using Kind = config::Change::Kind;
        Commit& commit = plan_.commit;
        commit.changes_all |= change.subsystem.empty();
        commit.changes_disks |=
            change.nsid || change.kind == Kind::subsystem_added || change.kind == Kind::subsystem_removed;
        if (!change.subsystem.empty()) commit.changed.insert(change.subsystem);
    }

    target::DrainScope scope_of(const config::Change& change) const {
        target::DrainScope scope;
        if (!change.subsystem.empty()) scope.subsystem = change.subsystem;
        if (!change.host.empty()) scope.host = change.host;
        if (change.nsid) scope.nsid = change.nsid;
        const config::Listener* kept = next_config().find_listener(change.listener);
        for (const Port& port : exports_.ports()) {
            const bool is_meant = change.kind == config::Change::Kind::listener_changed
                                      ? kept && port.listener.endpoint == kept->endpoint
                                      : port.listener.name == change.listener;
            if (is_meant) scope.port = port.id;
        }
        return scope;
    }

    /// The configurations alone cannot tell whether a new path or identifier means another disk.
    void plan_namespace(const config::Change& change, PlannedChange& planned) {
        using Kind = config::Change::Kind;
        const NamespaceId id{change.subsystem, change.nsid};
        const BackingDisk* disk = exports_.disks().find(id);
        if (change.kind == Kind::namespace_removed) plan_.commit.removed.insert(id);
        if (!disk || !disk->listed()) return;

        const Controllers& controllers = controllers_[id.subsystem];
        planned.destructive = change.is_destructive();
        if (change.kind != Kind::namespace_removed) {
            const config::Namespace& wanted = *next_.at(id);
            const bool relabelled = state::is_relabelled(wanted, *disk->listed());
            const bool same_disk = leads_to_listed_disk(*disk, wanted);
            if (!same_disk && state::accepts_another_disk(wanted, &*disk->listed()))
                plan_.commit.removed.insert(id);
            if (change.kind == Kind::namespace_repointed && same_disk && !relabelled) {
                planned.destructive = false;
                planned.description += ", which is the same disk";
            } else if (change.kind == Kind::namespace_changed && relabelled) {
                planned.destructive = true;
                planned.description += ", which makes it another namespace to hosts";
            }
            planned.hosts = hosts_where(controllers, [&](const auto& controller) {
                return wanted.access(controller.host.nqn) < disk->wanted().access(controller.host.nqn);
            });
        }
        if (planned.destructive) planned.hosts = hosts_seeing(controllers, *disk);
    }

    bool leads_to_listed_disk(const BackingDisk& disk, const config::Namespace& wanted) const {
        const bool are_devices = state::is_device(wanted.type) && state::is_device(disk.wanted().type);
        if (wanted.type != disk.wanted().type && !are_devices) return false;
        if (location_of(wanted) == location_of(disk.wanted())) return true;
        const auto place = probe_.places.find(disk.id());
        if (disk.is_online()) {
            return place != probe_.places.end() && place->second == disk.place();
        }
        const auto found = probe_.fingerprints.find(disk.id());
        return found != probe_.fingerprints.end() &&
               state::is_same_disk(wanted, &*disk.listed(), found->second);
    }

    std::set<std::string> hosts_losing_access(const config::Change& change) {
        std::set<std::string> hosts;
        if (change.subsystem.empty()) {
            for (const auto& [nqn, controllers] : controllers_) {
                hosts.merge(hosts_where(controllers, [&](const target::ControllerInfo& controller) {
                    if (change.kind == config::Change::Kind::denial_added)
                        return controller.host.nqn == change.host;
                    const Port* port = exports_.find_port(controller.port);
                    if (!port) return false;
                    if (change.kind != config::Change::Kind::listener_changed)
                        return port->listener.name == change.listener;
                    // It has come to require TLS, and may have a new name.
                    return !controller.tls &&
                           port->listener.endpoint == next_config().find_listener(change.listener)->endpoint;
                }));
            }
            return hosts;
        }
        return hosts_where(controllers_[change.subsystem], [&](const auto& controller) {
            return change.host.empty() ? !stays_connected(exports_, next_config(), controller)
                                       : controller.host.nqn == change.host;
        });
    }

    /// A key file can change while the configuration does not.
    void add_rotated_keys() {
        const auto& held = exports_.configuration().credentials;
        for (const auto& [names, credentials] : plan_.commit.configuration.credentials) {
            const auto old = held.find(names);
            if (old == held.end() || old->second == credentials) continue;
            const auto& [subsystem, host] = names;
            if (*before_.find_subsystem(subsystem)->find_host(host) !=
                *next_config().find_subsystem(subsystem)->find_host(host)) {
                continue;
            }
            plan_.commit.changed.insert(subsystem);
            plan_.changes.push_back(
                {fmt::format("take new keys for host {} on {}", quote(host), quote(subsystem))});
        }
    }

    const Exports& exports_;
    const config::Config& before_;
    const DiskProbe& probe_;
    std::map<std::string, Controllers> controllers_;
    std::map<NamespaceId, const config::Namespace*> next_;
    Plan plan_;
};

}  // namespace

bool carries_io(const Exports& exports, const Port& port, uint32_t ana_group) {
    return !exports.is_drained(port) && port.listener.carries(ana_group);
}

std::string PlannedChange::text() const {
    return hosts.empty() ? description : fmt::format("{}; it affects {}", description, quote_each(hosts));
}

bool Plan::needs_force() const {
    return std::ranges::any_of(changes, &PlannedChange::needs_force);
}

void Plan::refuse_if_in_use() const {
    std::vector<std::string> details;
    for (const PlannedChange& change : changes) {
        if (!change.needs_force()) continue;
        details.push_back(fmt::format("{}: in use by {}", change.description, quote_each(change.hosts)));
    }
    if (details.empty()) return;
    throw Refusal(Refusal::Kind::in_use,
                  "connected hosts would lose a disk; disconnect them first, or use --force",
                  std::move(details));
}

Plan make_plan(const Exports& exports, const config::Config& before, Configuration next,
               const DiskProbe& probe) {
    check_identities(exports.state(), next.config);
    return Planner(exports, before, std::move(next), probe).run();
}

void check_identities(const state::State& state, const config::Config& config) {
    std::vector<std::string> clashes = state::identity_clashes(state, config);
    if (clashes.empty()) return;
    throw Refusal(Refusal::Kind::invalid_config, "the configuration gives two namespaces one identity",
                  std::move(clashes));
}

std::set<std::string> hosts_using(const Exports& exports, const BackingDisk& disk) {
    return hosts_seeing(exports.data_plane().controllers(disk.id().subsystem), disk);
}

std::vector<std::string> hosts_depending_on(const Exports& exports, const Port& port) {
    auto controllers = controllers_by_subsystem(exports);
    std::map<std::pair<std::string, std::string>, std::string> stranded;  // one line for a subsystem and host
    for (const auto& [id, disk] : exports.disks().all()) {
        const config::Namespace& wanted = disk->wanted();
        if (!disk->listed() || disk->is_standby() || !carries_io(exports, port, wanted.ana_group)) continue;
        const Controllers& connected = controllers[id.subsystem];
        const auto elsewhere = hosts_where(connected, [&](const target::ControllerInfo& controller) {
            const Port* other = exports.find_port(controller.port);
            return other && other != &port && controller.io_queues &&
                   carries_io(exports, *other, wanted.ana_group);
        });
        for (const target::ControllerInfo& controller : connected) {
            const std::string& host = controller.host.nqn;
            if (controller.port != port.id || elsewhere.contains(host) ||
                wanted.access(host) == config::Access::none)
                continue;
            stranded.try_emplace({id.subsystem, host},
                                 fmt::format("{} has no other path to {}", quote(host), id.text()));
        }
    }
    return config::collect<std::string>(stranded, [](const auto& entry) { return entry.second; });
}

std::string quote_each(const std::set<std::string>& names) {
    return fmt::to_string(fmt::join(config::collect<std::string>(names, quote), ", "));
}

Async<DiskProbe> probe_disks(const Exports& exports, const config::Config& next) {
    const disks::Services& services = exports.services();
    std::map<NamespaceId, Job<ProbeResult>> jobs;
    Duration timeout = disks::disk_timeout;
    state::for_each_namespace(next, [&](const NamespaceId& id, const config::Namespace& wanted) {
        const BackingDisk* disk = exports.disks().find(id);
        if (!state::keeps_data(wanted.type)) return;
        if (disk && location_of(disk->wanted()) == location_of(wanted)) return;
        const auto look = [&backends = services.backends, id, wanted, identify = disk && disk->listed()] {
            return look_at(backends, id, wanted, identify);
        };
        jobs.try_emplace(id, services, look);
        if (wanted.type == config::NamespaceType::nvme) timeout = answer_timeout;
    });

    DiskProbe probe;
    const Time deadline = services.loop.now() + timeout;
    for (const auto& [id, job] : jobs) {
        if (!co_await job.wait(deadline - services.loop.now())) continue;
        const ProbeResult result = co_await job.result();
        if (!result.place.empty()) probe.places[id] = result.place;
        if (result.fingerprint) probe.fingerprints[id] = *result.fingerprint;
    }
    co_return probe;
}

}  // namespace nvmeofd::control
