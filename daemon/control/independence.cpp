#include "daemon/control/independence.hpp"

#include <algorithm>

#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

bool share_an_identifier(const target::Identity& one, const target::Identity& other) {
    const auto same = [](const auto& first, const auto& second) {
        return first == second && first != std::decay_t<decltype(first)>{};
    };
    return same(one.uuid, other.uuid) || same(one.nguid, other.nguid) || same(one.eui64, other.eui64);
}

/// Normalising a path is slow, so the file names are compared first.
bool is_same_path(const std::string& one, const std::string& other) {
    return !one.empty() && other.ends_with(std::string_view(one).substr(one.rfind('/'))) &&
           std::filesystem::path(one).lexically_normal() == std::filesystem::path(other).lexically_normal();
}

bool is_known_elsewhere(const Exports& exports, const NamespaceId& id, const config::Namespace& wanted) {
    const state::State& state = exports.state();
    const auto identity = state::expected_identity(wanted, state.find(id)).value_or(target::Identity{});
    const auto is_configured_alike = [&](const config::Namespace& other) {
        return is_same_path(wanted.path, other.path) ||
               share_an_identifier(identity, state::configured_identity(other).value_or(target::Identity{}));
    };
    const auto is_stored_alike = [&](const KnownDisk& other) {
        return wanted.path == other.location || share_an_identifier(identity, other.identity);
    };
    for (const config::Subsystem& other : exports.config().subsystems) {
        if (other.nqn != id.subsystem && std::ranges::any_of(other.namespaces, is_configured_alike))
            return true;
    }
    for (const auto& [other, disk] : state.disks) {
        if (is_stored_alike(disk) && other.subsystem != id.subsystem) return true;
    }
    for (const auto& [other, disks] : state.former) {
        if (std::ranges::any_of(disks, is_stored_alike) && other.subsystem != id.subsystem) return true;
    }
    return !state.disabled_locations.empty();
}

}  // namespace

bool may_affect_others(const Exports& exports, const config::Config& before, const config::Config& after) {
    if (after.subsystems.empty()) return false;
    const config::Subsystem& subsystem = after.subsystems.front();
    const config::Subsystem* old = before.find_subsystem(subsystem.nqn);
    if (!old && exports.config().subsystems.size() >= config::max_entries) return true;
    if (old && old->namespaces == subsystem.namespaces) return false;
    return std::ranges::any_of(subsystem.namespaces, [&](const config::Namespace& wanted) {
        const config::Namespace* present = old ? old->find_namespace(wanted.nsid) : nullptr;
        if (present && *present == wanted) return false;
        return wanted.type == config::NamespaceType::rbd || wanted.type == config::NamespaceType::nvme ||
               is_known_elsewhere(exports, {subsystem.nqn, wanted.nsid}, wanted);
    });
}

}  // namespace nvmeofd::control
