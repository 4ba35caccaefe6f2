#include "config/diff.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "config/fields.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

using Kind = Change::Kind;

/// Calls `visit(old, new)` for each key of either list, with null for the side that lacks it.
template <class Entry, class KeyOf, class Visit>
void pair_up(const std::vector<Entry>& before, const std::vector<Entry>& after, KeyOf key_of, Visit visit) {
    using Key = std::decay_t<std::invoke_result_t<KeyOf, const Entry&>>;
    std::map<Key, std::pair<const Entry*, const Entry*>> pairs;
    for (const Entry& entry : before) pairs[std::invoke(key_of, entry)].first = &entry;
    for (const Entry& entry : after) pairs[std::invoke(key_of, entry)].second = &entry;
    for (const auto& [key, pair] : pairs) visit(pair.first, pair.second);
}

template <class List, class KeyOf>
std::set<std::string> set_of(const List& entries, KeyOf key_of) {
    std::set<std::string> keys;
    for (const auto& entry : entries) keys.insert(std::invoke(key_of, entry));
    return keys;
}

template <class Owner>
bool differs(const Field<Owner>& field, const Owner& old, const Owner& now) {
    if (field.has(own_diff) || field.equal(old, now)) return false;
    if (!field.schema.contains("items")) return true;
    // A list in another order is no change. An absent list differs from an empty one.
    const auto items = [&](const Owner& owner) {
        const Output list = field.write(owner, Secrets::reveal);
        return std::pair(list.is_null(), set_of(list, [](const Output& item) { return item.dump(); }));
    };
    return items(old) != items(now);
}

/// The keys of the fields that satisfy `wanted`, separated by commas.
template <class Owner, class Predicate>
std::string keys_where(const FieldTable<Owner>& table, Predicate wanted) {
    std::string keys;
    for (const Field<Owner>* field : table.select(table.diff_order, wanted))
        keys.append(keys.empty() ? "" : ", ").append(field->key);
    return keys;
}

template <class Owner>
std::string changed_keys(const FieldTable<Owner>& table, const Owner& old, const Owner& now) {
    return keys_where(table, [&](const Field<Owner>& field) { return differs(field, old, now); });
}

std::string endpoint_text(const Listener& listener) {
    return listener.endpoint.text();
}

bool narrows_access(const Namespace& before, const Namespace& after) {
    const auto loses = [&](const NamespaceHost& host) {
        return after.access(host.nqn) < before.access(host.nqn);
    };
    // No host has an empty NQN, so that stands for all who are not listed.
    return loses({}) || (before.hosts && std::ranges::any_of(*before.hosts, loses));
}

bool admits_without_key(const Subsystem& subsystem) {
    // A TLS key does not count, as its host may be connected by RDMA.
    return subsystem.allow_any_host ||
           std::ranges::any_of(subsystem.hosts, [](const Host& host) { return !host.dhchap_key; });
}

std::string disk_text(const Namespace& space) {
    if (space.type == NamespaceType::rbd) return "rbd " + quote(space.image.text());
    if (space.type == NamespaceType::nvme) return "nvme " + space.ssd.text();
    return fmt::format("{} {}", keyword(space.type),
                       space.path.empty() ? format_bytes(space.size.value_or(0)) : quote(space.path));
}

class Differ {
public:
    Differ(const Config& before, const Config& after) : before_(before), after_(after) {}

    std::vector<Change> run() && {
        pair_up(before_.listeners, after_.listeners, endpoint_text,
                [&](const Listener* old, const Listener* now) { compare_listener(old, now); });
        if (set_of(before_.referrals, &Endpoint::text) != set_of(after_.referrals, &Endpoint::text)) {
            add(Kind::referrals_changed, "change the referrals");
        }
        compare_settings("pollers.", pollers_table, before_.pollers, after_.pollers);
        compare_settings("rdma.", rdma_table, before_.rdma, after_.rdma);
        compare_settings("", config_table, before_, after_);
        if (before_.peer_listeners != after_.peer_listeners)
            add(Kind::setting_changed, "change the other gateways' listeners");
        pair_up(before_.denied_hosts, after_.denied_hosts, std::identity(),
                [&](const std::string* old, const std::string* now) { compare_denial(old, now); });
        compare_subsystems();
        return std::move(changes_);
    }

private:
    Change& add(Kind kind, std::string description) {
        return changes_.emplace_back(
            Change{.kind = kind, .description = std::move(description), .subsystem = subsystem_});
    }

    void compare_listener(const Listener* old, const Listener* now) {
        const Listener& listener = now ? *now : *old;
        const std::string endpoint = listener.endpoint.text();
        if (!old) {
            add(Kind::listener_added, "listen on " + endpoint);
        } else if (!now) {
            add(Kind::listener_removed, "stop listening on " + endpoint).withdraws_access = true;
        } else if (const std::string keys = changed_keys(listener_table, *old, *now); !keys.empty()) {
            add(Kind::listener_changed, fmt::format("change {} of listener {}", keys, endpoint))
                .withdraws_access = now->tls == Tls::required && old->tls != Tls::required;
        } else {
            return;
        }
        changes_.back().listener = listener.name;
    }

    void compare_denial(const std::string* old, const std::string* now) {
        if (old && now) return;
        const std::string& host = now ? *now : *old;
        Change& change =
            add(now ? Kind::denial_added : Kind::denial_removed,
                fmt::format("{} host {} on every subsystem", now ? "deny" : "stop denying", quote(host)));
        change.host = host;
        change.withdraws_access = now != nullptr;
    }

    template <class Owner>
    void compare_settings(std::string_view prefix, const FieldTable<Owner>& table, const Owner& old,
                          const Owner& now) {
        const auto changed = [&](const Field<Owner>& field) { return differs(field, old, now); };
        for (const Field<Owner>* field : table.select(table.diff_order, changed)) {
            const bool restart = field->has(needs_restart);
            add(Kind::setting_changed,
                fmt::format("change {}{}{}", prefix, field->key, restart ? " (needs a restart)" : ""))
                .needs_restart = restart;
        }
    }

    void compare_subsystems() {
        // These two settings can change who reaches a subsystem whose own entry is the same.
        const bool skip_equal = before_.listeners == after_.listeners &&
                                before_.require_authentication == after_.require_authentication;
        pair_up(before_.subsystems, after_.subsystems, &Subsystem::nqn,
                [&](const Subsystem* old, const Subsystem* now) {
                    if (skip_equal && old && now && (old == now || *old == *now)) return;
                    compare_subsystem(old, now);
                });
    }

    void compare_subsystem(const Subsystem* old, const Subsystem* now) {
        subsystem_ = (now ? now : old)->nqn;
        if (!old) add(Kind::subsystem_added, "add subsystem " + quote(subsystem_));
        if (old && now) compare_subsystem_settings(*old, *now);
        const Subsystem none;
        const Subsystem& from = old ? *old : none;
        const Subsystem& to = now ? *now : none;
        pair_up(from.hosts, to.hosts, &Host::nqn,
                [&](const Host* was, const Host* is) { compare_host(was, is, from, to); });
        pair_up(from.namespaces, to.namespaces, &Namespace::nsid,
                [&](const Namespace* was, const Namespace* is) { compare_namespace(was, is); });
        if (!now) {
            add(Kind::subsystem_removed, "remove subsystem " + quote(subsystem_)).withdraws_access = true;
        }
    }

    /// Where a subsystem is served, among the listeners that both sides have. Names can be swapped.
    static std::set<std::string> served_on(const Subsystem& subsystem, const Config& own,
                                           const Config& other) {
        const auto common = set_of(other.listeners, endpoint_text);
        std::set<std::string> endpoints;
        for (const Listener& listener : own.listeners) {
            const std::string endpoint = listener.endpoint.text();
            if (subsystem.is_served_on(listener) && common.contains(endpoint)) endpoints.insert(endpoint);
        }
        return endpoints;
    }

    void compare_subsystem_settings(const Subsystem& old, const Subsystem& now) {
        const auto old_endpoints = served_on(old, before_, after_);
        const auto new_endpoints = served_on(now, after_, before_);
        const bool needed_keys = before_.requires_authentication(old);
        const bool needs_keys = after_.requires_authentication(now);
        const std::string keys = keys_where(subsystem_table, [&](const Field<Subsystem>& field) {
            return differs(field, old, now) || (field.key == "listeners" && old_endpoints != new_endpoints) ||
                   (field.key == "require_authentication" && needed_keys != needs_keys);
        });
        if (keys.empty()) return;
        add(Kind::subsystem_changed, fmt::format("change {} of {}", keys, quote(subsystem_)))
            .withdraws_access = (old.allow_any_host && !now.allow_any_host) ||
                                (needs_keys && !needed_keys && admits_without_key(old)) ||
                                !std::ranges::includes(new_endpoints, old_endpoints);
    }

    void compare_host(const Host* old, const Host* now, const Subsystem& from, const Subsystem& to) {
        if (old && now && *old == *now) return;
        const std::string& nqn = (now ? now : old)->nqn;
        const std::string name = fmt::format("host {} on {}", quote(nqn), quote(subsystem_));
        if (!now) {
            add(Kind::host_removed, "remove " + name).withdraws_access =
                !to.allow_any_host || after_.requires_authentication(to);
        } else if (!old) {
            add(Kind::host_added, "allow " + name).withdraws_access = from.allow_any_host && now->has_key();
        } else {
            add(Kind::host_changed,
                fmt::format("change {} of {}", changed_keys(host_table, *old, *now), name))
                .withdraws_access = (now->dhchap_key && !old->dhchap_key) ||
                                    (now->tls_key && !old->tls_key) ||
                                    (!now->dhchap_key && (old->dhchap_key || !now->tls_key) &&
                                     after_.requires_authentication(to));
        }
        changes_.back().host = nqn;
    }

    Change& add_for(const Namespace& space, Kind kind, std::string_view verb, std::string_view detail) {
        Change& change =
            add(kind, fmt::format("{} namespace {} of {} ({})", verb, space.nsid, quote(subsystem_), detail));
        change.nsid = space.nsid;
        return change;
    }

    void compare_namespace(const Namespace* old, const Namespace* now) {
        if (old && now && *old == *now) return;
        const auto new_location = [&](const Field<Namespace>& field) {
            return field.has(disk_location) && !field.equal(*old, *now);
        };
        const auto new_identity = [&](const Field<Namespace>& field) {
            const Namespace& unset = namespace_table.defaults;
            return field.has(disk_identity) && !field.equal(*old, *now) && !field.equal(*old, unset) &&
                   !field.equal(*now, unset);
        };
        if (!old) {
            add_for(*now, Kind::namespace_added, "add", disk_text(*now));
        } else if (!now) {
            add_for(*old, Kind::namespace_removed, "remove", disk_text(*old));
        } else if (std::ranges::any_of(namespace_table.fields, new_location)) {
            add_for(*now, Kind::namespace_repointed, "repoint",
                    fmt::format("from {} to {}", disk_text(*old), disk_text(*now)));
        } else if (const std::string keys = keys_where(namespace_table, new_identity); !keys.empty()) {
            add_for(*now, Kind::namespace_repointed, "replace", "another " + keys);
        } else {
            compare_same_disk(*old, *now);
        }
    }

    void compare_same_disk(const Namespace& old, const Namespace& now) {
        // A file is never truncated, so a smaller size takes nothing away from it.
        const bool resized =
            old.size && now.size && (now.size > old.size || (now.size < old.size && now.path.empty()));
        if (resized) {
            const bool grown = now.size > old.size;
            add_for(now, grown ? Kind::namespace_grown : Kind::namespace_shrunk, grown ? "grow" : "shrink",
                    fmt::format("from {} to {}", format_bytes(*old.size), format_bytes(*now.size)));
        }
        const std::string keys = keys_where(namespace_table, [&](const Field<Namespace>& field) {
            return differs(field, old, now) && !(resized && field.key == "size");
        });
        if (keys.empty()) return;
        add_for(now, Kind::namespace_changed, "change", keys).withdraws_access = narrows_access(old, now);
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
