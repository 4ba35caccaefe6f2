#include "daemon/control/peers.hpp"

#include <algorithm>

#include "daemon/control/plan.hpp"

namespace nvmeofd::control {
namespace {

/// The shares do not depend on how many gateways there are, so adding one moves none.
void keep_to_share(target::SubsystemSettings& subsystem, unsigned gateway) {
    const unsigned share =
        (subsystem.last_controller_id - subsystem.first_controller_id + 1U) / config::max_gateways;
    subsystem.first_controller_id += (gateway - 1) * share;
    subsystem.last_controller_id = subsystem.first_controller_id + share - 1;
}

}  // namespace

target::PortId port_base(unsigned gateway) {
    return (gateway - 1) * 2048;
}

void add_peers(target::Settings& settings, const config::Config& config) {
    if (!config.gateway) return;
    for (target::SubsystemSettings& subsystem : settings.subsystems)
        keep_to_share(subsystem, config.gateway->id);

    std::set<target::PortId> used;
    for (const target::PortSettings& port : settings.ports) used.insert(port.id);
    for (const config::Listener& peer : config.peer_listeners) {
        target::PortId id = port_base(peer.gateway) + 1;
        while (!used.insert(id).second) ++id;
        const std::string& address = peer.endpoint.address;
        settings.ports.push_back(
            {.id = id, .endpoint = {address.substr(0, address.find('%')), peer.endpoint.port}});
        for (size_t index = 0; index < config.subsystems.size(); ++index) {
            if (config.subsystems[index].is_served_on(peer.name))
                settings.subsystems.at(index).ports.insert(id);
        }
    }
}

void offer_groups(disks::Gateway& gateway, const Exports& exports) {
    const auto reachable = [&](const config::Subsystem& subsystem, uint32_t ana_group) {
        return std::ranges::any_of(exports.ports(), [&](const Port& port) {
            return port.listening() && !port.state->link_down && subsystem.is_served_on(port.listener.name) &&
                   carries_io(exports, port, ana_group);
        });
    };
    const auto ready = [&](const state::NamespaceId& id) {
        const disks::Volume* volume = exports.disks().find(id);
        return volume && volume->condition() == disks::Condition::online;
    };
    gateway.offer(exports.config(), reachable, ready);
}

}  // namespace nvmeofd::control
