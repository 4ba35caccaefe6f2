#include "config/cross_check.hpp"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "config/spelling.hpp"
#include "config/volume_name.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {
namespace {

bool share_a_pool(const Image& one, const Image& other) {
    return one.ceph_config == other.ceph_config && one.user == other.user && one.pool == other.pool &&
           one.rados_namespace == other.rados_namespace;
}

void check_gateway_listeners(Loaded& loaded) {
    const Config& config = loaded.config;
    for (const Listener& listener : config.listeners) {
        const auto fail = [&](const char* message) { add_problem(loaded.errors, listener.origin, message); };
        if (!config.gateway) {
            if (listener.gateway) fail(R"(it belongs to a gateway, but the main file has no "gateway")");
        } else if (!listener.gateway) {
            fail(R"("gateway" is missing; among gateways, each listener says whose it is)");
        } else if (listener.endpoint.is_wildcard()) {
            fail("a gateway needs an address that the others can send hosts to, and no wildcard");
        }
    }
}

void check_shared_subsystem(Loaded& loaded, const Subsystem& subsystem) {
    if (subsystem.controller_ids.max - subsystem.controller_ids.min + 1U < max_gateways) {
        add_problem(
            loaded.errors, subsystem.origin,
            fmt::format("gateways share out \"controller_ids\", which needs at least {}", max_gateways));
    }
    std::map<uint32_t, const Namespace*> first_of_group;
    for (const Namespace& space : subsystem.namespaces) {
        if (space.type != NamespaceType::rbd) {
            add_problem(
                loaded.errors, space.origin,
                fmt::format("a gateway serves only rbd namespaces: another could not take over a {} one",
                            keyword(space.type)));
            continue;
        }
        const Namespace& first = *first_of_group.try_emplace(space.ana_group, &space).first->second;
        if (share_a_pool(first.image, space.image)) continue;
        add_problem(loaded.errors, space.origin,
                    fmt::format("an ANA group has one connection, but {} has another cluster, user, pool or "
                                "RADOS namespace; give one of them another \"ana_group\"",
                                first.origin.text()));
    }
}

/// Values that must be unique, by description, and where each was first used.
using Claims = std::map<std::string, Origin>;

Origin below(const Origin& entry, std::string_view key) {
    return {entry.file, fmt::format("{}.{}", entry.path, key)};
}

class CrossCheck {
public:
    CrossCheck(Loaded& loaded, bool complete)
        : loaded_(loaded),
          config_(loaded.config),
          listeners_known_(complete && !config_.find_listener("")),
          // Entries that are wrong would make the advice wrong too.
          advise_(loaded.ok()) {}

    void run() {
        check_limit({}, config_.listeners.size(), max_listeners, "listeners");
        check_limit({}, config_.subsystems.size(), max_entries, "subsystems");
        check_limit({}, config_.denied_hosts.size(), max_entries, "denied hosts");
        check_limit({}, config_.pools.size(), max_pools, "pools");
        if (config_.listeners.size() > max_listeners || config_.pools.size() > max_pools) return;
        for (const Pool& pool : config_.pools) check_pool(pool);
        if (config_.remote_management) check_clients(*config_.remote_management);
        for (const Listener& listener : config_.listeners) check_listener(listener);
        for (const Subsystem& subsystem : config_.subsystems) check_subsystem(subsystem);
    }

private:
    void fail(const Origin& where, std::string message) {
        add_problem(loaded_.errors, where, std::move(message));
    }

    void advise(const Origin& where, std::string message) {
        if (advise_) add_problem(loaded_.warnings, where, std::move(message));
    }

    void check_limit(const Origin& where, size_t count, size_t limit, std::string_view what) {
        if (count > limit) fail(where, fmt::format("there are {} {}; the limit is {}", count, what, limit));
    }

    bool claim(Claims& claims, const std::string& what, const Origin& where) {
        const auto [first, is_new] = claims.emplace(what, where);
        if (!is_new) fail(where, fmt::format("{} is already used at {}", what, first->second.text()));
        return is_new;
    }

    void check_listener(const Listener& listener) {
        const Endpoint& endpoint = listener.endpoint;
        if (endpoint.address.empty() || !endpoint.port) return;
        if (!claim(global_, fmt::format("address {}", endpoint.text()), listener.origin)) return;
        if (!listener.name.empty())
            claim(global_, fmt::format("listener name {}", quote(listener.name)), listener.origin);
        if (endpoint.is_wildcard()) return;
        const Endpoint wildcard = endpoint.wildcard();
        if (const Listener* const cover = find_by(config_.listeners, &Listener::endpoint, wildcard)) {
            fail(listener.origin, fmt::format("{} is already covered by {} at {}", endpoint.text(),
                                              wildcard.text(), cover->origin.text()));
        }
    }

    void check_subsystem(const Subsystem& subsystem) {
        if (subsystem.nqn == spec::discovery_nqn) {
            fail(below(subsystem.origin, "nqn"), "this is the discovery service's NQN; choose another");
        } else if (!subsystem.nqn.empty()) {
            claim(global_, fmt::format("subsystem NQN {}", quote(subsystem.nqn)), subsystem.origin);
        }
        check_listener_names(subsystem);
        check_limit(subsystem.origin, subsystem.hosts.size(), max_entries, "hosts");
        if (!subsystem.volume.empty()) {
            check_volume(subsystem);
        } else if (subsystem.hosts.empty() && !subsystem.allow_any_host) {
            advise(subsystem.origin, R"(it admits no host; list some in "hosts", or set "allow_any_host")");
        }
        check_keys(subsystem);
        check_tls_keys(subsystem);

        Claims local;
        std::set<std::string_view> hosts;
        for (const Host& host : subsystem.hosts) {
            if (!host.nqn.empty()) claim(local, fmt::format("host {}", quote(host.nqn)), host.origin);
            hosts.insert(host.nqn);
        }
        for (const Namespace& space : subsystem.namespaces) {
            if (space.nsid) claim(local, fmt::format("NSID {}", space.nsid), space.origin);
            check_disk(space);
            if (space.hosts) check_masking(*space.hosts, space.origin, subsystem, hosts);
        }
    }

    void check_pool(const Pool& pool) {
        if (!advise_) return;  // a wrong entry has no name or no location
        claim(global_, "pool name " + quote(pool.name), pool.origin);
        claim(global_,
              fmt::format("{} pool {}{}", keyword(pool.type), quote(pool.location()),
                          pool.ceph.ceph_config.empty() ? "" : " in " + quote(pool.ceph.ceph_config)),
              pool.origin);
        if (config_.gateway)
            fail(pool.origin, "a gateway takes no pools, as the other gateways would not know its volumes");
    }

    void check_clients(const RemoteManagement& remote) {
        if (!advise_) return;
        if (config_.pools.empty()) advise(remote.origin, R"(it stays off, as there are no "pools")");
        const auto known = collect<std::string_view>(config_.pools, &Pool::name);
        std::map<std::string, std::string> users;
        size_t index = 0;
        for (const RemoteClient& client : remote.clients) {
            const Origin where = below(remote.origin, fmt::format("clients[{}]", index++));
            claim(global_, "client " + quote(client.name), where);
            for (const std::string& pool : client.pools) {
                const std::string& first = users.try_emplace(pool, client.name).first->second;
                if (!contains(known, pool)) {
                    const std::string_view likely = likely_meant(pool, known);
                    fail(where, "there is no pool " + quote(pool) +
                                    (likely.empty() ? "" : fmt::format("; did you mean {}?", quote(likely))));
                } else if (first != client.name) {
                    advise(
                        where,
                        fmt::format("{} has the pool {} too, so each can use and delete the other's volumes",
                                    quote(first), quote(pool)));
                }
            }
        }
    }

    void check_volume(const Subsystem& subsystem) {
        const std::string what = "volume " + quote(subsystem.volume);
        claim(global_, what, subsystem.origin);
        if (subsystem.namespaces.size() != 1 || !subsystem.find_namespace(volume_nsid))
            fail(subsystem.origin,
                 fmt::format("the subsystem of {} has only its namespace {}", what, volume_nsid));
        if (subsystem.allow_any_host)
            fail(subsystem.origin, what + " cannot be open to any host; use `nvmeofctl volume attach`");
        if (!config_.find_pool(VolumeName::parse(subsystem.volume).pool))
            advise(subsystem.origin,
                   what + R"( is served, but cannot be managed, as its pool is not in "pools")");
    }

    void check_keys(const Subsystem& subsystem) {
        if (!config_.requires_authentication(subsystem)) {
            if (subsystem.allow_any_host && std::ranges::any_of(subsystem.hosts, &Host::has_key)) {
                advise(subsystem.origin, R"(with "allow_any_host", a host needs no key under another NQN)");
            }
            return;
        }
        if (subsystem.allow_any_host) {
            advise(subsystem.origin, R"("allow_any_host" admits nobody, as "require_authentication" is set)");
        }
        for (const Host& host : subsystem.hosts) {
            if (host.has_key()) continue;
            advise(host.origin,
                   fmt::format(R"({} is refused, as it has no key and "require_authentication" is set)",
                               quote(host.nqn)));
        }
    }

    void check_tls_keys(const Subsystem& subsystem) {
        const auto first =
            std::ranges::find_if(subsystem.hosts, [](const Host& host) { return host.tls_key.has_value(); });
        if (first == subsystem.hosts.end()) return;
        const auto offers_tls = [&](const Listener& listener) {
            return listener.tls != Tls::off && subsystem.is_served_on(listener);
        };
        if (std::ranges::none_of(config_.listeners, offers_tls)) {
            advise(first->origin,
                   fmt::format(R"({} has a TLS key, but no listener of its subsystem has "tls")",
                               quote(first->nqn)));
        }
        const auto is_rdma = [&](const Listener& listener) {
            return !listener.endpoint.is_tcp() && subsystem.is_served_on(listener);
        };
        const auto exposed = std::ranges::find_if(
            subsystem.hosts, [](const Host& host) { return host.tls_key && !host.dhchap_key; });
        if (exposed != subsystem.hosts.end() && !config_.requires_authentication(subsystem) &&
            std::ranges::any_of(config_.listeners, is_rdma)) {
            advise(exposed->origin,
                   fmt::format(R"({} needs no key on RDMA, which has no TLS; give it a "dhchap_key", or set )"
                               R"("require_authentication")",
                               quote(exposed->nqn)));
        }
    }

    void check_listener_names(const Subsystem& subsystem) {
        if (!subsystem.listeners) {
            const auto serves_it = [&](const Listener& listener) { return listener.offers(subsystem.nqn); };
            if (std::ranges::none_of(config_.listeners, serves_it))
                advise(subsystem.origin, R"(no host can reach it; add "listeners")");
            return;
        }
        Claims named;
        size_t index = 0;
        for (const std::string& name : *subsystem.listeners) {
            const Origin where = below(subsystem.origin, fmt::format("listeners[{}]", index++));
            if (name.empty() || !claim(named, fmt::format("listener {}", quote(name)), where)) continue;
            if (listeners_known_ && loaded_.errors.size() <= max_problems && !config_.find_listener(name)) {
                fail(where, fmt::format("there is no listener {}{}", quote(name), listener_hint(name)));
            }
        }
    }

    std::string listener_hint(std::string_view name) const {
        std::vector<std::string_view> names;
        for (const Listener& listener : config_.listeners) {
            if (listener.endpoint.text() == name)
                return fmt::format("; use its name, {}", quote(listener.name));
            names.push_back(listener.name);
        }
        const std::string_view likely = likely_meant(name, names);
        if (likely.empty())
            return R"(; a listener without a "name" is called ADDRESS:PORT, or tcp://ADDRESS:PORT)";
        return fmt::format("; did you mean {}?", quote(likely));
    }

    /// Linux ignores a namespace whose identifier it has seen in any other subsystem.
    void check_disk(const Namespace& space) {
        if (!space.path.empty()) {
            const std::string path = std::filesystem::path(space.path).lexically_normal();
            claim(global_, fmt::format("path {}", quote(path)), space.origin);
        }
        if (!space.image.name.empty())
            claim(global_, fmt::format("image {}", quote(space.image.text())), space.origin);
        if (!space.ssd.pci_address.empty()) claim(global_, "the SSD at " + space.ssd.text(), space.origin);
        if (space.uuid) claim(global_, "UUID " + uuid_text(*space.uuid), space.origin);
        if (space.nguid) claim(global_, "NGUID " + hex_text(*space.nguid), space.origin);
        if (space.eui64) claim(global_, "EUI64 " + hex_text(*space.eui64), space.origin);
    }

    void check_masking(const std::vector<NamespaceHost>& mask, const Origin& origin,
                       const Subsystem& subsystem, const std::set<std::string_view>& admitted) {
        Claims listed;
        size_t index = 0;
        for (const NamespaceHost& host : mask) {
            const Origin where = below(origin, fmt::format("hosts[{}]", index++));
            if (host.nqn.empty()) continue;
            claim(listed, fmt::format("host {}", quote(host.nqn)), where);
            if (!subsystem.allow_any_host && !admitted.contains(host.nqn)) {
                advise(where, fmt::format(R"({} cannot connect, as it is not in the subsystem's "hosts")",
                                          quote(host.nqn)));
            }
        }
    }

    Loaded& loaded_;
    const Config& config_;
    bool listeners_known_;
    bool advise_;
    Claims global_;
};

}  // namespace

void cross_check(Loaded& loaded, bool complete) {
    CrossCheck(loaded, complete).run();
}

void check_served_subsystems(Loaded& loaded) {
    if (!loaded.ok()) return;
    std::set<std::string_view> known;
    for (const Subsystem& subsystem : loaded.config.subsystems) known.insert(subsystem.nqn);
    for (const Listener& listener : loaded.config.listeners) {
        for (const std::string& nqn : listener.subsystems.value_or(std::vector<std::string>())) {
            if (known.contains(nqn)) continue;
            add_problem(loaded.warnings, below(listener.origin, "subsystems"),
                        fmt::format("there is no subsystem {}", quote(nqn)));
        }
    }
}

void arrange_gateways(Loaded& loaded) {
    // Entries that are wrong would make these checks wrong too.
    if (!loaded.ok()) return;
    check_gateway_listeners(loaded);
    Config& config = loaded.config;
    if (!config.gateway) return;
    for (const Subsystem& subsystem : config.subsystems) check_shared_subsystem(loaded, subsystem);

    for (Listener& listener : std::exchange(config.listeners, {})) {
        auto& list = listener.gateway == config.gateway->id ? config.listeners : config.peer_listeners;
        list.push_back(std::move(listener));
    }
    if (loaded.ok() && config.listeners.empty() && !config.peer_listeners.empty()) {
        add_problem(loaded.errors, {config.peer_listeners.front().origin.file, "gateway.id"},
                    fmt::format("no listener belongs to gateway {}", config.gateway->id));
    }
}

}  // namespace nvmeofd::config
