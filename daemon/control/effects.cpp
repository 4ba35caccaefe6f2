#include "daemon/control/effects.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

using config::Access;

/// One subsystem in one configuration, indexed. It may be absent there.
struct Grants {
    Grants(const config::Config& config, const std::string& nqn)
        : subsystem(config.find_subsystem(nqn)), denied(config.denied_hosts) {
        for (const config::Listener& listener : config.listeners) listeners.insert(listener.endpoint.text());
        if (!subsystem) return;
        for (const config::Listener& listener : config.listeners) {
            if (listener.subsystems && subsystem->is_served_on(listener))
                served_on_request.insert(listener.endpoint.text());
        }
        needs_keys = config.requires_authentication(*subsystem);
        for (const config::Host& host : subsystem->hosts) hosts[host.nqn] = &host;
        for (const config::Namespace& space : subsystem->namespaces) namespaces[space.nsid] = &space;
    }

    bool admits(const std::string& host) const {
        if (config::contains(denied, host)) return false;
        const auto listed = hosts.find(host);
        if (listed != hosts.end()) return !needs_keys || listed->second->has_key();
        return subsystem && subsystem->allow_any_host && !needs_keys;
    }

    const config::Namespace* find(uint32_t nsid) const {
        const auto found = namespaces.find(nsid);
        return found == namespaces.end() ? nullptr : found->second;
    }

    Access access(const std::string& host, uint32_t nsid) const {
        return admits(host) && find(nsid) ? find(nsid)->access(host) : Access::none;
    }

    const config::Subsystem* subsystem;
    const std::vector<std::string>& denied;
    bool needs_keys = false;
    std::set<std::string> listeners;
    std::set<std::string> served_on_request;  ///< those that serve it, and not every subsystem
    std::map<std::string, const config::Host*> hosts;
    std::map<uint32_t, const config::Namespace*> namespaces;
};

/// A verb and its object.
using AccessChange = std::pair<std::string_view, std::string_view>;

AccessChange access_change(Access before, Access after) {
    if (after == Access::none) return {"lose", "access"};
    if (before == Access::none) return {"gain", after == Access::read_only ? "read access" : "access"};
    return {after == Access::read_only ? "lose" : "gain", "write access"};
}

class Effects {
public:
    Effects(Grants before, Grants after, const std::set<std::string>& connected)
        : before_(std::move(before)), after_(std::move(after)), connected_(connected) {}

    std::vector<std::string> describe() && {
        describe_listeners();
        if (before_.subsystem && !after_.subsystem)
            add("subsystem {} is removed", quote(before_.subsystem->nqn));
        describe_hosts();
        describe_access();
        return std::move(lines_);
    }

private:
    template <class... Values>
    void add(fmt::format_string<Values...> format, Values&&... values) {
        lines_.push_back(fmt::format(format, std::forward<Values>(values)...));
    }

    void describe_listeners() {
        for (const std::string& listener : after_.listeners) {
            if (!before_.listeners.contains(listener)) add("listener {} is added", listener);
        }
        for (const std::string& listener : after_.served_on_request) {
            if (!before_.served_on_request.contains(listener))
                add("listener {} serves {}", listener, quote(after_.subsystem->nqn));
        }
        for (const std::string& listener : before_.listeners) {
            if (!after_.listeners.contains(listener)) add("listener {} is removed", listener);
        }
    }

    void describe_hosts() {
        for (const auto& [nqn, host] : after_.hosts) {
            const auto old = before_.hosts.find(nqn);
            if (old == before_.hosts.end()) {
                add("host {} is listed, {} a key", quote(nqn), host->has_key() ? "with" : "without");
                continue;
            }
            if (host->dhchap_key != old->second->dhchap_key)
                add("host {} {}", quote(nqn), old->second->dhchap_key ? "has a new key" : "now needs a key");
            if (host->dhchap_ctrl_key != old->second->dhchap_ctrl_key)
                add("host {} has a new controller key", quote(nqn));
            if (host->tls_key != old->second->tls_key)
                add("host {} {}", quote(nqn),
                    old->second->tls_key ? "has a new TLS key" : "now needs TLS on TCP");
        }
        for (const auto& [nqn, host] : before_.hosts) {
            if (after_.hosts.contains(nqn)) continue;
            add("host {} is no longer listed{}", quote(nqn),
                host->has_key() ? ", and its key is forgotten" : "");
        }
    }

    /// Hosts with the same change of access share a line.
    void describe_access() {
        std::set<uint32_t> all;
        std::set<uint32_t> edited;
        for (const Grants* side : {&before_, &after_}) {
            for (const auto& [nsid, space] : side->namespaces) {
                all.insert(nsid);
                if (!before_.find(nsid) || !after_.find(nsid) || *before_.find(nsid) != *after_.find(nsid))
                    edited.insert(nsid);
            }
        }
        std::map<std::pair<AccessChange, std::vector<uint32_t>>, std::vector<std::string>> groups;
        for (const std::string& host : named_hosts()) {
            std::map<AccessChange, std::vector<uint32_t>> changes;
            for (const uint32_t nsid : before_.admits(host) == after_.admits(host) ? edited : all) {
                const Access had = before_.access(host, nsid);
                const Access has = after_.access(host, nsid);
                if (had != has) changes[access_change(had, has)].push_back(nsid);
            }
            for (const auto& [change, nsids] : changes) groups[{change, nsids}].push_back(host_text(host));
        }
        for (const auto& [group, hosts] : groups) {
            const auto& [change, nsids] = group;
            if (hosts.size() == 1) {
                add("{} {}s {} to {}", hosts[0], change.first, change.second, namespaces_text(nsids));
            } else {
                add("{} and {} {} {} to {}", fmt::to_string(fmt::join(hosts.begin(), hosts.end() - 1, ", ")),
                    hosts.back(), change.first, change.second, namespaces_text(nsids));
            }
        }
    }

    /// The empty NQN stands for all hosts that are not named.
    std::set<std::string> named_hosts() const {
        std::set<std::string> hosts = connected_;
        hosts.emplace();
        for (const Grants* side : {&before_, &after_}) {
            for (const auto& [nqn, host] : side->hosts) hosts.insert(nqn);
            for (const auto& [nsid, space] : side->namespaces) {
                if (!space->hosts) continue;
                for (const config::NamespaceHost& host : *space->hosts) hosts.insert(host.nqn);
            }
        }
        return hosts;
    }

    std::string host_text(const std::string& host) const {
        if (host.empty()) return "any host that is not listed";
        return fmt::format("host {}{}", quote(host), connected_.contains(host) ? " (connected)" : "");
    }

    std::string namespaces_text(const std::vector<uint32_t>& nsids) const {
        std::vector<std::string> names;
        for (const uint32_t nsid : nsids) {
            const std::string location =
                state::location_of(*(after_.find(nsid) ? after_ : before_).find(nsid));
            names.push_back(location.empty() ? std::to_string(nsid)
                                             : fmt::format("{} ({})", nsid, printable(location)));
        }
        return fmt::format("namespace{} {}", nsids.size() == 1 ? "" : "s", fmt::join(names, ", "));
    }

    const Grants before_;
    const Grants after_;
    const std::set<std::string>& connected_;
    std::vector<std::string> lines_;
};

}  // namespace

std::vector<std::string> describe_effects(const config::Config& before, const config::Config& after,
                                          const std::string& nqn, const std::set<std::string>& connected) {
    return Effects({before, nqn}, {after, nqn}, connected).describe();
}

}  // namespace nvmeofd::control
