#include "daemon/control/target_settings.hpp"

#include <algorithm>

#include "daemon/control/plan.hpp"

namespace nvmeofd::control {
namespace {

target::PortSettings port_settings(const Port& port, bool drained) {
    // Before its first try it counts as listening, or the first host to arrive could find no entry.
    target::PortSettings settings{
        .id = port.id,
        .endpoint = port.listener.endpoint.without_scope(),
        .advertised = !port.state || port.listening(),
        .ana = port.listener.ana,
        .discovers_only_itself = port.listener.discovery == config::DiscoveryScope::listener,
        .tls = port.listener.tls};
    for (uint32_t group = 1; drained && group <= spec::max_ana_group; ++group) {
        if (settings.ana[group] != target::AnaState::persistent_loss) {
            settings.ana[group] = target::AnaState::inaccessible;
        }
    }
    return settings;
}

target::RateLimits limits_of(const config::Qos& qos) {
    return {.commands_per_second = qos.iops, .bytes_per_second = qos.bandwidth};
}

void add_policy(target::NamespaceSettings& settings, const config::Namespace& wanted) {
    settings.read_only = wanted.read_only;
    settings.reservations = wanted.reservations;
    settings.ana_group = wanted.ana_group;
    settings.limits = limits_of(wanted.qos);
    if (!wanted.hosts) return;
    auto& hosts = settings.hosts.emplace();
    for (const config::NamespaceHost& host : *wanted.hosts) {
        hosts[host.nqn] = host.read_only ? target::Access::read_only : target::Access::read_write;
    }
}

target::SubsystemSettings subsystem_settings(const Exports& exports, const config::Subsystem& subsystem) {
    target::SubsystemSettings settings{
        .nqn = subsystem.nqn,
        .serial = exports.serial_of(subsystem),
        .allow_any_host = subsystem.allow_any_host,
        .require_authentication = exports.config().requires_authentication(subsystem),
        .first_controller_id = subsystem.controller_ids.min,
        .last_controller_id = subsystem.controller_ids.max,
        .io_queues = subsystem.max_io_queues};
    if (subsystem.model) settings.model = *subsystem.model;

    const auto& credentials = exports.configuration().credentials;
    const std::vector<std::string>& denied = exports.config().denied_hosts;
    if (subsystem.allow_any_host) settings.denied_hosts.insert(denied.begin(), denied.end());
    for (const config::Host& host : subsystem.hosts) {
        if (exports.config().denies(host.nqn)) continue;
        if (host.qos != config::Qos{}) settings.host_limits[host.nqn] = limits_of(host.qos);
        const auto keys = credentials.find({subsystem.nqn, host.nqn});
        settings.hosts[host.nqn] = keys == credentials.end() ? std::nullopt : keys->second.dhchap;
        if (keys != credentials.end() && keys->second.tls)
            settings.tls_hosts.emplace(host.nqn, *keys->second.tls);
    }
    for (const Port& port : exports.ports()) {
        if (subsystem.is_served_on(port.listener)) settings.ports.insert(port.id);
    }
    for (const config::Namespace& wanted : subsystem.namespaces) {
        const BackingDisk* disk = exports.disks().find({subsystem.nqn, wanted.nsid});
        std::optional<target::NamespaceSettings> listed = disk ? disk->settings() : std::nullopt;
        if (listed) add_policy(settings.namespaces.emplace_back(std::move(*listed)), wanted);
    }
    return settings;
}

}  // namespace

target::Update target_settings(const Exports& exports, std::set<std::string> subsystems) {
    const config::Config& config = exports.config();
    target::PortTable table;
    for (const Port& port : exports.ports())
        table.ports.push_back(port_settings(port, exports.is_drained(port)));
    for (const Endpoint& referral : config.referrals) table.referrals.push_back(referral.without_scope());
    const std::vector<target::PortId> peer_ports = add_peer_ports(table, config);

    target::Update update{.ports = std::move(table)};
    for (const config::Subsystem& subsystem : config.subsystems) {
        if (!subsystems.erase(subsystem.nqn)) continue;
        auto& settings = update.changed.emplace_back(subsystem_settings(exports, subsystem));
        if (config.gateway) limit_controller_ids(settings, config.gateway->id);
        for (size_t index = 0; index < peer_ports.size(); ++index) {
            if (subsystem.is_served_on(config.peer_listeners[index]))
                settings.ports.insert(peer_ports[index]);
        }
    }
    update.removed.assign(subsystems.begin(), subsystems.end());
    return update;
}

void limit_controller_ids(target::SubsystemSettings& subsystem, unsigned gateway) {
    const unsigned share =
        (subsystem.last_controller_id - subsystem.first_controller_id + 1U) / config::max_gateways;
    subsystem.first_controller_id += (gateway - 1) * share;
    subsystem.last_controller_id = subsystem.first_controller_id + share - 1;
}

target::PortId port_base(unsigned gateway) {
    return (gateway - 1) * 2048;
}

std::vector<target::PortId> add_peer_ports(target::PortTable& table, const config::Config& config) {
    std::set<target::PortId> used;
    for (const target::PortSettings& port : table.ports) used.insert(port.id);
    std::vector<target::PortId> ids;
    for (const config::Listener& peer : config.peer_listeners) {
        target::PortId id = port_base(peer.gateway) + 1;
        while (!used.insert(id).second) ++id;
        table.ports.push_back({.id = id, .endpoint = peer.endpoint.without_scope(), .tls = peer.tls});
        ids.push_back(id);
    }
    return ids;
}

void offer_groups(disks::Gateway& gateway, const Exports& exports) {
    const auto reachable = [&](const config::Subsystem& subsystem, uint32_t ana_group) {
        return std::ranges::any_of(exports.ports(), [&](const Port& port) {
            return port.listening() && !port.state->link_down && subsystem.is_served_on(port.listener) &&
                   carries_io(exports, port, ana_group);
        });
    };
    const auto ready = [&](const NamespaceId& id) {
        const BackingDisk* disk = exports.disks().find(id);
        return disk && disk->is_online();
    };
    gateway.offer(exports.config(), reachable, ready);
}

}  // namespace nvmeofd::control
