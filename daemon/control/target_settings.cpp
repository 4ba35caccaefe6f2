#include "daemon/control/target_settings.hpp"

#include "daemon/control/peers.hpp"

namespace nvmeofd::control {
namespace {

target::Endpoint without_scope(const config::Endpoint& endpoint) {
    return {endpoint.address.substr(0, endpoint.address.find('%')), endpoint.port};
}

target::AnaState ana_state(config::AnaState state) {
    switch (state) {
    case config::AnaState::optimized: return target::AnaState::optimized;
    case config::AnaState::non_optimized: return target::AnaState::non_optimized;
    case config::AnaState::persistent_loss: return target::AnaState::persistent_loss;
    case config::AnaState::inaccessible: break;
    }
    return target::AnaState::inaccessible;
}

target::PortSettings port_settings(const Port& port, bool drained) {
    // Before its first try it counts as listening, or the first host to arrive could find no entry.
    target::PortSettings settings{.id = port.id,
                                  .endpoint = without_scope(port.listener.endpoint),
                                  .advertised = !port.state || port.listening()};
    for (const auto& [group, state] : port.listener.ana) settings.ana[group] = ana_state(state);
    for (uint32_t group = 1; drained && group <= config::max_ana_group; ++group) {
        if (settings.ana[group] != target::AnaState::persistent_loss) {
            settings.ana[group] = target::AnaState::inaccessible;
        }
    }
    return settings;
}

void add_policy(target::NamespaceSettings& settings, const config::Namespace& wanted) {
    settings.read_only = wanted.read_only;
    settings.reservations = wanted.reservations;
    settings.ana_group = wanted.ana_group;
    settings.limits = {.commands_per_second = wanted.qos.iops, .bytes_per_second = wanted.qos.bandwidth};
    if (!wanted.hosts) return;
    auto& hosts = settings.hosts.emplace();
    for (const config::NamespaceHost& host : *wanted.hosts) {
        hosts[host.nqn] = host.read_only ? target::Access::read_only : target::Access::read_write;
    }
}

target::SubsystemSettings subsystem_settings(const Exports& exports, const config::Subsystem& subsystem) {
    target::SubsystemSettings settings{.nqn = subsystem.nqn,
                                       .serial = exports.serial_of(subsystem),
                                       .allow_any_host = subsystem.allow_any_host,
                                       .first_controller_id = subsystem.controller_ids.min,
                                       .last_controller_id = subsystem.controller_ids.max,
                                       .io_queues = subsystem.max_io_queues};
    if (subsystem.model) settings.model = *subsystem.model;

    const auto& credentials = exports.configuration()->credentials;
    for (const config::Host& host : subsystem.hosts) {
        const auto keys = credentials.find({subsystem.nqn, host.nqn});
        settings.hosts[host.nqn] = keys == credentials.end() ? std::nullopt : std::optional(keys->second);
    }
    for (const Port& port : exports.ports()) {
        if (subsystem.is_served_on(port.listener.name)) settings.ports.insert(port.id);
    }
    for (const config::Namespace& wanted : subsystem.namespaces) {
        const disks::Volume* volume = exports.disks().find({subsystem.nqn, wanted.nsid});
        std::optional<target::NamespaceSettings> listed = volume ? volume->settings() : std::nullopt;
        if (listed) add_policy(settings.namespaces.emplace_back(std::move(*listed)), wanted);
    }
    return settings;
}

}  // namespace

target::Settings target_settings(const Exports& exports) {
    target::Settings settings;
    for (const Port& port : exports.ports())
        settings.ports.push_back(port_settings(port, exports.is_drained(port)));
    for (const config::Endpoint& referral : exports.config().referrals) {
        settings.referrals.push_back(without_scope(referral));
    }
    for (const config::Subsystem& subsystem : exports.config().subsystems) {
        settings.subsystems.push_back(subsystem_settings(exports, subsystem));
    }
    add_peers(settings, exports.config());
    return settings;
}

}  // namespace nvmeofd::control
