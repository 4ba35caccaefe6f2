#include "daemon/control/plan.hpp"

#include <algorithm>

#include "config/diff.hpp"
#include "core/text.hpp"
#include "daemon/control/refusal.hpp"
#include "daemon/state/identity.hpp"
#include "daemon/state/reconcile.hpp"

namespace nvmeofd::control {
namespace {

using Controllers = std::vector<target::ControllerInfo>;

std::map<std::string, Controllers> controllers_by_subsystem(const Exports& exports) {
    std::map<std::string, Controllers> controllers;
    for (target::ControllerInfo& controller : exports.data_plane().controllers()) {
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

std::set<std::string> hosts_seeing(const Controllers& controllers, const disks::Volume& volume) {
    return hosts_where(controllers, [&](const target::ControllerInfo& controller) {
        return volume.listed() && volume.wanted().access(controller.host.nqn) != config::Access::none;
    });
}

void check_places(const Exports& exports, const std::map<state::NamespaceId, const config::Namespace*>& next,
                  const Survey& survey) {
    std::map<std::string, state::NamespaceId> users;
    for (const auto& [id, wanted] : next) {
        const disks::Volume* volume = exports.disks().find(id);
        const bool stays = volume && volume->condition() == disks::Condition::online &&
                           state::location_of(volume->wanted()) == state::location_of(*wanted);
        if (stays) users.emplace(volume->place(), id);
    }
    std::vector<std::string> mistakes;
    for (const auto& [id, place] : survey.places) {
        const auto [user, added] = users.emplace(place, id);
        if (added) continue;
        mistakes.push_back(fmt::format("{}: {} is already exported as {}", next.at(id)->origin.text(),
                                       printable(state::location_of(*next.at(id))), user->second.text()));
    }
    if (!mistakes.empty()) {
        throw Refusal(Refusal::Kind::invalid_config, "the configuration exports a disk twice",
                      std::move(mistakes));
    }
}

class Planner {
public:
    Planner(const Exports& exports, std::shared_ptr<const Configuration> next, const Survey& survey)
        : exports_(exports), survey_(survey), controllers_(controllers_by_subsystem(exports)) {
        plan_.commit = {.configuration = std::move(next), .places = survey.places};
        for (const config::Subsystem& subsystem : next_config().subsystems) {
            for (const config::Namespace& wanted : subsystem.namespaces)
                next_[{subsystem.nqn, wanted.nsid}] = &wanted;
        }
    }

    Plan run() && {
        check_places(exports_, next_, survey_);
        for (const config::Change& change : config::diff(exports_.config(), next_config())) {
            PlannedChange planned{.description = change.description, .needs_restart = change.needs_restart};
            if (change.nsid) {
                judge_namespace(change, planned);
            } else if (change.withdraws_access) {
                planned.hosts = hosts_losing_access(change);
            }
            plan_.changes.push_back(std::move(planned));
        }
        add_rotated_keys();
        return std::move(plan_);
    }

private:
    const config::Config& next_config() const { return plan_.commit.configuration->config; }

    /// The configurations alone cannot tell whether a new path or identifier means another disk.
    void judge_namespace(const config::Change& change, PlannedChange& planned) {
        using Kind = config::Change::Kind;
        const state::NamespaceId id{change.subsystem, change.nsid};
        const disks::Volume* volume = exports_.disks().find(id);
        if (change.kind == Kind::namespace_removed) plan_.commit.removed.insert(id);
        if (!volume || !volume->listed()) return;

        const Controllers& controllers = controllers_[id.subsystem];
        planned.destructive = change.is_destructive();
        if (change.kind != Kind::namespace_removed) {
            const config::Namespace& wanted = *next_.at(id);
            const bool relabelled = state::is_relabelled(wanted, *volume->listed());
            const bool same_disk = leads_to_listed_disk(*volume, wanted);
            if (!same_disk && state::accepts_another_disk(wanted, &*volume->listed()))
                plan_.commit.removed.insert(id);
            if (change.kind == Kind::namespace_repointed && same_disk && !relabelled) {
                planned.destructive = false;
                planned.description += ", which is the same disk";
            } else if (change.kind == Kind::namespace_changed && relabelled) {
                planned.destructive = true;
                planned.description += ", which makes it another namespace to hosts";
            }
            planned.hosts = hosts_where(controllers, [&](const target::ControllerInfo& controller) {
                return wanted.access(controller.host.nqn) < volume->wanted().access(controller.host.nqn);
            });
        }
        if (planned.destructive) planned.hosts = hosts_seeing(controllers, *volume);
    }

    bool leads_to_listed_disk(const disks::Volume& volume, const config::Namespace& wanted) const {
        if (wanted.type != volume.wanted().type) return false;
        if (state::location_of(wanted) == state::location_of(volume.wanted())) return true;
        const auto place = survey_.places.find(volume.id());
        if (volume.condition() == disks::Condition::online) {
            return place != survey_.places.end() && place->second == volume.place();
        }
        const auto found = survey_.fingerprints.find(volume.id());
        return found != survey_.fingerprints.end() &&
               state::is_same_disk(wanted, &*volume.listed(), found->second);
    }

    std::set<std::string> hosts_losing_access(const config::Change& change) {
        std::set<std::string> hosts;
        if (change.subsystem.empty()) {
            for (const auto& [nqn, controllers] : controllers_) {
                hosts.merge(hosts_where(controllers, [&](const target::ControllerInfo& controller) {
                    const Port* port = exports_.find_port(controller.port);
                    return port && port->listener.name == change.listener;
                }));
            }
            return hosts;
        }
        return hosts_where(controllers_[change.subsystem], [&](const target::ControllerInfo& controller) {
            return change.host.empty() ? !stays_connected(controller) : controller.host.nqn == change.host;
        });
    }

    bool stays_connected(const target::ControllerInfo& controller) const {
        const config::Subsystem* subsystem = next_config().find_subsystem(controller.subsystem);
        const Port* port = exports_.find_port(controller.port);
        if (!port || !subsystem || !subsystem->admits(controller.host.nqn)) return false;
        return std::ranges::any_of(next_config().listeners, [&](const config::Listener& listener) {
            return listener.endpoint == port->listener.endpoint && subsystem->is_served_on(listener.name);
        });
    }

    /// A key file can change while the configuration does not.
    void add_rotated_keys() {
        const auto& held = exports_.configuration()->credentials;
        for (const auto& [names, credentials] : plan_.commit.configuration->credentials) {
            const auto old = held.find(names);
            if (old == held.end() || old->second == credentials) continue;
            const auto& [subsystem, host] = names;
            if (*exports_.config().find_subsystem(subsystem)->find_host(host) !=
                *next_config().find_subsystem(subsystem)->find_host(host)) {
                continue;
            }
            plan_.changes.push_back(
                {fmt::format("take new keys for host {} on {}", quote(host), quote(subsystem))});
        }
    }

    const Exports& exports_;
    const Survey& survey_;
    std::map<std::string, Controllers> controllers_;
    std::map<state::NamespaceId, const config::Namespace*> next_;
    Plan plan_;
};

}  // namespace

bool carries_io(const Exports& exports, const Port& port, uint32_t ana_group) {
    const auto state = port.listener.ana.find(ana_group);
    return !exports.is_drained(port) &&
           (state == port.listener.ana.end() || state->second == config::AnaState::optimized ||
            state->second == config::AnaState::non_optimized);
}

bool Plan::needs_force() const {
    return std::ranges::any_of(
        changes, [](const PlannedChange& change) { return change.destructive && !change.hosts.empty(); });
}

void Plan::refuse_if_in_use() const {
    std::vector<std::string> details;
    for (const PlannedChange& change : changes) {
        if (!change.destructive || change.hosts.empty()) continue;
        details.push_back(fmt::format("{}: in use by {}", change.description, quote_each(change.hosts)));
    }
    if (details.empty()) return;
    throw Refusal(Refusal::Kind::in_use,
                  "connected hosts would lose a disk; disconnect them first, or use --force",
                  std::move(details));
}

Plan make_plan(const Exports& exports, std::shared_ptr<const Configuration> next, const Survey& survey) {
    check_identities(exports.state(), next->config);
    return Planner(exports, std::move(next), survey).run();
}

void check_identities(const state::State& state, const config::Config& config) {
    std::vector<std::string> clashes = state::identity_clashes(state, config);
    if (clashes.empty()) return;
    throw Refusal(Refusal::Kind::invalid_config, "the configuration gives two namespaces one identity",
                  std::move(clashes));
}

std::set<std::string> hosts_using(const Exports& exports, const disks::Volume& volume) {
    return hosts_seeing(controllers_by_subsystem(exports)[volume.id().subsystem], volume);
}

std::vector<std::string> hosts_depending_on(const Exports& exports, const Port& port) {
    std::map<std::string, Controllers> controllers = controllers_by_subsystem(exports);
    std::map<std::pair<std::string, std::string>, std::string> stranded;  // one line for a subsystem and host
    for (const auto& [id, volume] : exports.disks().volumes()) {
        const config::Namespace& wanted = volume->wanted();
        if (!volume->listed() || volume->is_standby() || !carries_io(exports, port, wanted.ana_group))
            continue;
        const Controllers& connected = controllers[id.subsystem];
        const std::set<std::string> elsewhere =
            hosts_where(connected, [&](const target::ControllerInfo& controller) {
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
    std::vector<std::string> lines;
    lines.reserve(stranded.size());
    for (auto& [names, line] : stranded) lines.push_back(std::move(line));
    return lines;
}

std::string quote_each(const std::set<std::string>& names) {
    std::string text;
    for (const std::string& name : names) text += (text.empty() ? "" : ", ") + quote(name);
    return text;
}

}  // namespace nvmeofd::control
