#pragma once

#include <algorithm>

#include "nvmf/target/settings.hpp"

namespace nvmeofd::test {

/// Everything that a target serves, as one value.
struct Settings {
    std::vector<target::PortSettings> ports;
    std::vector<Endpoint> referrals;
    std::vector<target::SubsystemSettings> subsystems;

    /// Follows a target that is given `update`.
    void apply(const target::Update& update) {
        if (update.ports) {
            ports = update.ports->ports;
            referrals = update.ports->referrals;
        }
        for (const std::string& nqn : update.removed)
            std::erase_if(subsystems, [&](const auto& subsystem) { return subsystem.nqn == nqn; });
        for (const target::SubsystemSettings& changed : update.changed) {
            const auto place = std::ranges::find(subsystems, changed.nqn, &target::SubsystemSettings::nqn);
            (place == subsystems.end() ? subsystems.emplace_back() : *place) = changed;
        }
    }
};

/// The smallest update that leads from `before` to `after`.
inline target::Update update_between(const Settings& before, const Settings& after) {
    target::Update update;
    if (before.ports != after.ports || before.referrals != after.referrals)
        update.ports = target::PortTable{after.ports, after.referrals};

    std::map<std::string_view, const target::SubsystemSettings*> former;
    for (const target::SubsystemSettings& subsystem : before.subsystems) former[subsystem.nqn] = &subsystem;
    for (const target::SubsystemSettings& subsystem : after.subsystems) {
        const auto old = former.extract(subsystem.nqn);
        if (!old || *old.mapped() != subsystem) update.changed.push_back(subsystem);
    }
    for (const auto& [nqn, subsystem] : former) update.removed.emplace_back(nqn);
    return update;
}

}  // namespace nvmeofd::test
