#include "config/gateways.hpp"

#include <fmt/core.h>

#include <utility>

#include "config/read.hpp"

namespace nvmeofd::config {
namespace {

constexpr size_t longest_ceph_name = 255;

std::string read_ceph_name(const Node& node) {
    std::string name = node.text(longest_ceph_name).value_or("");
    if (name.find_first_of("/@") != std::string::npos) {
        node.fail(R"(expected a name without "/" or "@"; "pool", "rados_namespace", "image" and "snapshot" )"
                  "are keys of their own");
    }
    return name;
}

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

}  // namespace

Image read_image(const Node& entry, NamespaceType type) {
    if (type != NamespaceType::rbd) {
        for (const char* const key :
             {"pool", "rados_namespace", "image", "snapshot", "user", "ceph_config"}) {
            if (entry[key])
                entry[key].fail(fmt::format(R"(a {} namespace takes no "{}")", keyword(type), key));
        }
        return {};
    }
    Image image{.pool = read_ceph_name(entry.required("pool")),
                .rados_namespace = read_ceph_name(entry["rados_namespace"]),
                .name = read_ceph_name(entry.required("image")),
                .snapshot = read_ceph_name(entry["snapshot"]),
                .user = entry["user"].text(longest_ceph_name).value_or(""),
                .ceph_config = read_path(entry["ceph_config"])};
    if (image.user.starts_with("client.")) entry["user"].fail(R"(expected the name without "client.")");
    return image;
}

std::optional<Gateway> read_gateway(const Node& object) {
    if (!object.is_object_of({"id", "lease_seconds"})) return std::nullopt;
    Gateway gateway;
    gateway.id = object.required("id").integer(1, max_gateways).value_or(0);
    gateway.lease_seconds = object["lease_seconds"].integer(2, 300).value_or(gateway.lease_seconds);
    return gateway;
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
