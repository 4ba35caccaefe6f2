#include "config/diff.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "config/values.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

using ChangeKind = Change::Kind;

/// Calls `visit(old, new)` for each key of either list, with null for the side that lacks it.
template <class Entry, class KeyOf, class Visit>
void pair_up(const std::vector<Entry>& before, const std::vector<Entry>& after, KeyOf key_of, Visit visit) {
    using Key = std::decay_t<std::invoke_result_t<KeyOf, const Entry&>>;
    std::map<Key, std::pair<const Entry*, const Entry*>> pairs;
    for (const Entry& entry : before) pairs[std::invoke(key_of, entry)].first = &entry;
    for (const Entry& entry : after) pairs[std::invoke(key_of, entry)].second = &entry;
    for (const auto& [key, pair] : pairs) visit(pair.first, pair.second);
}

/// The names of the keys whose values differ.
class ChangedKeys {
public:
    template <class Value>
    ChangedKeys& compare(std::string_view key, const Value& before, const Value& after) {
        if (before != after) keys_.push_back(key);
        return *this;
    }

    template <class Value>
    ChangedKeys& compare_if_set(std::string_view key, const Value& before, const Value& after) {
        return before && after ? compare(key, before, after) : *this;
    }

    explicit operator bool() const { return !keys_.empty(); }
    std::string text() const { return fmt::format("{}", fmt::join(keys_, ", ")); }

private:
    std::vector<std::string_view> keys_;
};

template <class Entry, class KeyOf>
std::set<std::string> set_of(const std::vector<Entry>& entries, KeyOf key_of) {
    std::set<std::string> keys;
    for (const Entry& entry : entries) keys.insert(std::invoke(key_of, entry));
    return keys;
}

std::optional<std::map<std::string, bool>> mask_of(const Namespace& space) {
    if (!space.hosts) return std::nullopt;
    std::map<std::string, bool> mask;
    for (const NamespaceHost& host : *space.hosts) mask[host.nqn] = host.read_only;
    return mask;
}

bool narrows_access(const Namespace& before, const Namespace& after) {
    const auto loses = [&](const NamespaceHost& host) {
        return after.access(host.nqn) < before.access(host.nqn);
    };
    // No host has an empty NQN, so that stands for all who are not listed.
    return loses({}) || (before.hosts && std::ranges::any_of(*before.hosts, loses));
}

std::string disk_text(const Namespace& space) {
    if (space.type == NamespaceType::rbd) return "rbd " + quote(space.image.text());
    return fmt::format("{} {}", keyword(space.type),
                       space.path.empty() ? format_bytes(space.size.value_or(0)) : quote(space.path));
}

class Differ {
public:
    Differ(const Config& before, const Config& after) : before_(before), after_(after) {}

    std::vector<Change> run() && {
        pair_up(
            before_.listeners, after_.listeners, [](const Listener& entry) { return entry.endpoint.text(); },
            [&](const Listener* old, const Listener* now) { compare_listener(old, now); });
        if (set_of(before_.referrals, &Endpoint::text) != set_of(after_.referrals, &Endpoint::text)) {
            add(ChangeKind::referrals_changed, "change the referrals");
        }
        compare_settings();
        pair_up(before_.subsystems, after_.subsystems, &Subsystem::nqn,
                [&](const Subsystem* old, const Subsystem* now) { compare_subsystem(old, now); });
        return std::move(changes_);
    }

private:
    Change& add(ChangeKind kind, std::string description) {
        return changes_.emplace_back(
            Change{.kind = kind, .description = std::move(description), .subsystem = subsystem_});
    }

    void compare_listener(const Listener* old, const Listener* now) {
        const Listener& listener = now ? *now : *old;
        const std::string endpoint = listener.endpoint.text();
        if (!old) {
            add(ChangeKind::listener_added, "listen on " + endpoint);
        } else if (!now) {
            add(ChangeKind::listener_removed, "stop listening on " + endpoint).withdraws_access = true;
        } else if (const auto keys = ChangedKeys()
                                         .compare("name", old->name, now->name)
                                         .compare("ana", old->ana, now->ana)) {
            add(ChangeKind::listener_changed, fmt::format("change {} of listener {}", keys.text(), endpoint));
        } else {
            return;
        }
        changes_.back().listener = listener.name;
    }

    void compare_settings() {
        const auto setting = [&](std::string_view key, const auto& old, const auto& now, bool restart) {
            if (old == now) return;
            add(ChangeKind::setting_changed,
                fmt::format("change {}{}", key, restart ? " (needs a restart)" : ""))
                .needs_restart = restart;
        };
        const Pollers& old = before_.pollers;
        const Pollers& now = after_.pollers;
        setting("pollers.cpus", std::set(old.cpus.begin(), old.cpus.end()),
                std::set(now.cpus.begin(), now.cpus.end()), true);
        setting("pollers.buffer_memory", old.buffer_memory, now.buffer_memory, true);
        setting("pollers.spin_microseconds", old.spin_microseconds, now.spin_microseconds, true);
        setting("rdma.provider", before_.rdma.provider, after_.rdma.provider, true);
        setting("rdma.max_connections", before_.rdma.max_connections, after_.rdma.max_connections, true);
        setting("gateway", before_.gateway, after_.gateway, false);
        setting("the other gateways' listeners", before_.peer_listeners, after_.peer_listeners, false);
        setting("metrics", before_.metrics, after_.metrics, false);
        setting("log_level", before_.log_level, after_.log_level, false);
    }

    void compare_subsystem(const Subsystem* old, const Subsystem* now) {
        subsystem_ = (now ? now : old)->nqn;
        if (!old) add(ChangeKind::subsystem_added, "add subsystem " + quote(subsystem_));
        if (old && now) compare_subsystem_settings(*old, *now);
        const Subsystem none;
        const Subsystem& from = old ? *old : none;
        const Subsystem& to = now ? *now : none;
        pair_up(from.hosts, to.hosts, &Host::nqn,
                [&](const Host* was, const Host* is) { compare_host(was, is, from, to); });
        pair_up(from.namespaces, to.namespaces, &Namespace::nsid,
                [&](const Namespace* was, const Namespace* is) { compare_namespace(was, is); });
        if (!now) {
            add(ChangeKind::subsystem_removed, "remove subsystem " + quote(subsystem_)).withdraws_access =
                true;
        }
    }

    /// Where a subsystem is served, among the listeners that both sides have. Names can be swapped.
    static std::set<std::string> served_on(const Subsystem& subsystem, const Config& own,
                                           const Config& other) {
        const auto common =
            set_of(other.listeners, [](const Listener& entry) { return entry.endpoint.text(); });
        std::set<std::string> endpoints;
        for (const Listener& listener : own.listeners) {
            const std::string endpoint = listener.endpoint.text();
            if (subsystem.is_served_on(listener.name) && common.contains(endpoint))
                endpoints.insert(endpoint);
        }
        return endpoints;
    }

    void compare_subsystem_settings(const Subsystem& old, const Subsystem& now) {
        const auto reach = [](const Subsystem& subsystem, const Config& own, const Config& other) {
            std::optional<std::set<std::string>> names;
            if (subsystem.listeners) names = set_of(*subsystem.listeners, std::identity());
            return std::pair(names, served_on(subsystem, own, other));
        };
        const auto old_reach = reach(old, before_, after_);
        const auto new_reach = reach(now, after_, before_);
        const auto keys = ChangedKeys()
                              .compare("serial", old.serial, now.serial)
                              .compare("model", old.model, now.model)
                              .compare("allow_any_host", old.allow_any_host, now.allow_any_host)
                              .compare("listeners", old_reach, new_reach)
                              .compare("controller_ids", old.controller_ids, now.controller_ids)
                              .compare("max_io_queues", old.max_io_queues, now.max_io_queues);
        if (!keys) return;
        add(ChangeKind::subsystem_changed, fmt::format("change {} of {}", keys.text(), quote(subsystem_)))
            .withdraws_access = (old.allow_any_host && !now.allow_any_host) ||
                                !std::ranges::includes(new_reach.second, old_reach.second);
    }

    void compare_host(const Host* old, const Host* now, const Subsystem& from, const Subsystem& to) {
        if (old && now && *old == *now) return;
        const std::string& nqn = (now ? now : old)->nqn;
        const std::string name = fmt::format("host {} on {}", quote(nqn), quote(subsystem_));
        if (!now) {
            add(ChangeKind::host_removed, "remove " + name).withdraws_access = !to.allow_any_host;
        } else if (!old) {
            add(ChangeKind::host_added, "allow " + name).withdraws_access =
                from.allow_any_host && now->dhchap_key;
        } else {
            const auto keys = ChangedKeys()
                                  .compare("dhchap_key", old->dhchap_key, now->dhchap_key)
                                  .compare("dhchap_ctrl_key", old->dhchap_ctrl_key, now->dhchap_ctrl_key)
                                  .compare("dhchap_hash", old->dhchap_hash, now->dhchap_hash)
                                  .compare("dhchap_group", old->dhchap_group, now->dhchap_group);
            add(ChangeKind::host_changed, fmt::format("change {} of {}", keys.text(), name))
                .withdraws_access = !old->dhchap_key && now->dhchap_key;
        }
        changes_.back().host = nqn;
    }

    Change& add_for(const Namespace& space, ChangeKind kind, std::string_view verb, std::string_view detail) {
        Change& change =
            add(kind, fmt::format("{} namespace {} of {} ({})", verb, space.nsid, quote(subsystem_), detail));
        change.nsid = space.nsid;
        return change;
    }

    void compare_namespace(const Namespace* old, const Namespace* now) {
        if (!old) {
            add_for(*now, ChangeKind::namespace_added, "add", disk_text(*now));
        } else if (!now) {
            add_for(*old, ChangeKind::namespace_removed, "remove", disk_text(*old));
        } else if (old->type != now->type || old->path != now->path ||
                   old->image.text() != now->image.text()) {
            add_for(*now, ChangeKind::namespace_repointed, "repoint",
                    fmt::format("from {} to {}", disk_text(*old), disk_text(*now)));
        } else if (const auto keys = ChangedKeys()
                                         .compare_if_set("uuid", old->uuid, now->uuid)
                                         .compare_if_set("nguid", old->nguid, now->nguid)
                                         .compare_if_set("eui64", old->eui64, now->eui64)
                                         .compare_if_set("block_size", old->block_size, now->block_size)) {
            add_for(*now, ChangeKind::namespace_repointed, "replace", "another " + keys.text());
        } else {
            compare_same_disk(*old, *now);
        }
    }

    void compare_same_disk(const Namespace& old, const Namespace& now) {
        ChangedKeys keys;
        // A file is never truncated, so a smaller size takes nothing away from it.
        if (old.size && now.size && (now.size > old.size || (now.size < old.size && now.path.empty()))) {
            const bool grown = now.size > old.size;
            add_for(now, grown ? ChangeKind::namespace_grown : ChangeKind::namespace_shrunk,
                    grown ? "grow" : "shrink",
                    fmt::format("from {} to {}", format_bytes(*old.size), format_bytes(*now.size)));
        } else {
            keys.compare("size", old.size, now.size);
        }
        keys.compare("uuid", old.uuid, now.uuid)
            .compare("nguid", old.nguid, now.nguid)
            .compare("eui64", old.eui64, now.eui64)
            .compare("block_size", old.block_size, now.block_size)
            .compare("user", old.image.user, now.image.user)
            .compare("read_only", old.read_only, now.read_only)
            .compare("ana_group", old.ana_group, now.ana_group)
            .compare("reservations", old.reservations, now.reservations)
            .compare("hosts", mask_of(old), mask_of(now))
            .compare("qos", old.qos, now.qos);
        if (!keys) return;
        add_for(now, ChangeKind::namespace_changed, "change", keys.text()).withdraws_access =
            narrows_access(old, now);
    }

    const Config& before_;
    const Config& after_;
    std::string subsystem_;  ///< the one being compared
    std::vector<Change> changes_;
};

}  // namespace

std::vector<Change> diff(const Config& before, const Config& after) {
    return Differ(before, after).run();
}

}  // namespace nvmeofd::config
