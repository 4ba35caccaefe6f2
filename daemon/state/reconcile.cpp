#include "daemon/state/reconcile.hpp"

#include <algorithm>
#include <utility>

#include "daemon/state/durable_file.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::state {
namespace {

std::vector<std::string> given_identifiers(const config::Namespace& wanted) {
    return identifiers_of(configured_identity(wanted).value_or(target::Identity{}));
}

void retire(State& state, const std::set<NamespaceId>& removed) {
    std::vector<std::pair<uint64_t, NamespaceId>> retired;
    for (const auto& [id, disk] : state.disks) {
        if (disk.retired && !removed.contains(id)) retired.emplace_back(disk.retired, id);
    }
    std::sort(retired.begin(), retired.end());
    const uint64_t number = retired.empty() ? 1 : retired.back().first + 1;
    for (const NamespaceId& id : removed) {
        if (state.disks.contains(id)) state.disks[id].retired = retired.emplace_back(number, id).first;
    }
    for (size_t i = 0; i + retired_disks_kept < retired.size(); ++i) state.disks.erase(retired[i].second);
}

/// Takes a disk out of the state, whether it is the namespace's present one or a former one.
std::optional<KnownDisk> take_disk(State& state, const NamespaceId& id, const std::string& fingerprint) {
    const KnownDisk* found = state.find_disk(id, fingerprint);
    if (!found) return std::nullopt;
    KnownDisk disk = *found;
    if (found == state.find(id)) {
        state.disks.erase(id);
        state.vacated.insert(id);
    } else {
        std::erase(state.former[id], disk);
    }
    return disk;
}

/// Moves the disabled flag with a disk to its new NSID, because an administrator may be using the disk.
void follow_disabled(State& state, const config::Config& config) {
    const std::map<NamespaceId, std::string> locations = std::exchange(state.disabled_locations, {});
    if (state.disabled.empty()) return;
    std::map<std::string, NamespaceId> wanted_at;  // by location, and by identifier
    for_each_namespace(config, [&](const NamespaceId& id, const config::Namespace& wanted) {
        if (keeps_data(wanted.type)) wanted_at.emplace(location_of(wanted), id);
        for (const std::string& identifier : given_identifiers(wanted)) wanted_at.emplace(identifier, id);
    });
    const auto follow_location = [&](const NamespaceId& id, const std::string& location) {
        const auto found = wanted_at.find(location);
        NamespaceId now = found == wanted_at.end() ? id : found->second;
        if (now != id || locations.contains(id)) state.disabled_locations[now] = location;
        return now;
    };
    const auto place_now = [&](const NamespaceId& id) {
        if (locations.contains(id)) return follow_location(id, locations.at(id));
        const KnownDisk* disk = state.find(id);
        if (!disk) return id;
        for (const std::string& name : identifiers_of(disk->identity)) {
            if (const auto found = wanted_at.find(name); found != wanted_at.end()) return found->second;
        }
        return follow_location(id, disk->location);
    };
    std::set<NamespaceId> disabled;
    for (const NamespaceId& id : state.disabled) disabled.insert(place_now(id));
    state.disabled = std::move(disabled);
}

void follow_identities(State& state, const config::Config& config) {
    std::map<std::string, std::pair<NamespaceId, std::string>> owners;  // with their fingerprints
    const auto note = [&](const NamespaceId& id, const KnownDisk& disk) {
        for (std::string& identifier : identifiers_of(disk.identity))
            owners.try_emplace(std::move(identifier), id, disk.fingerprint);
    };
    for (const auto& [id, disk] : state.disks) note(id, disk);
    for (const auto& [id, disks] : state.former) {
        for (const KnownDisk& disk : disks) note(id, disk);
    }
    // All are taken out before any is put back, as two may change places.
    std::map<NamespaceId, KnownDisk> moved;
    for_each_namespace(config, [&](const NamespaceId& id, const config::Namespace& wanted) {
        for (const std::string& identifier : given_identifiers(wanted)) {
            const auto owner = owners.find(identifier);
            if (owner == owners.end()) continue;
            const auto& [owner_id, fingerprint] = owner->second;
            std::optional<KnownDisk> disk = take_disk(state, owner_id, fingerprint);
            if (disk) moved[id] = std::move(*disk);
            return;
        }
    });
    for (auto& [id, disk] : moved) state.put(id, std::move(disk));
}

void drop_unused(State& state, const config::Config& config, const std::set<NamespaceId>& removed) {
    std::set<std::string> subsystems;
    for (const auto& [id, disk] : state.disks) subsystems.insert(id.subsystem);
    for (const config::Subsystem& subsystem : config.subsystems) {
        subsystems.insert(subsystem.nqn);
        if (subsystem.serial) state.serials[subsystem.nqn] = *subsystem.serial;
    }
    std::erase_if(state.serials, [&](const auto& entry) { return !subsystems.contains(entry.first); });
    if (state.vacated.size() > retired_disks_kept)
        std::erase_if(state.vacated,
                      [&](const NamespaceId& id) { return !subsystems.contains(id.subsystem); });

    std::set<NamespaceId> configured;
    for_each_namespace(config,
                       [&](const NamespaceId& id, const config::Namespace&) { configured.insert(id); });
    std::erase_if(state.disabled,
                  [&](const NamespaceId& id) { return removed.contains(id) && !configured.contains(id); });
    std::erase_if(state.former, [&](const auto& entry) {
        const auto& [id, disks] = entry;
        return disks.empty() || (!state.find(id) && !state.vacated.contains(id) && !configured.contains(id));
    });
}

void move_subsystem(const std::string& nqn, State& from, State& to) {
    const auto move = [&](auto member) {
        auto& entries = from.*member;
        const auto end = entries.upper_bound({nqn, UINT32_MAX});
        for (auto entry = entries.lower_bound({nqn, 0}); entry != end;)
            (to.*member).insert(entries.extract(entry++));
    };
    move(&State::disks);
    move(&State::former);
    move(&State::vacated);
    move(&State::disabled);
    move(&State::disabled_locations);
    to.serials.insert(from.serials.extract(nqn));
}

}  // namespace

std::vector<std::string> identity_clashes(const State& state, const config::Config& config) {
    std::vector<std::string> clashes;
    std::map<std::string, NamespaceId> owners;
    for_each_namespace(config, [&](const NamespaceId& id, const config::Namespace& wanted) {
        const auto identity = expected_identity(wanted, state.find(id)).value_or(target::Identity{});
        for (const std::string& identifier : identifiers_of(identity)) {
            const auto [owner, added] = owners.emplace(identifier, id);
            if (added) continue;
            clashes.push_back(fmt::format("{}: {} would share {} with {}; give each its own",
                                          wanted.origin.text(), id.text(), identifier, owner->second.text()));
        }
    });
    return clashes;
}

bool add_serials(State& state, const config::Config& config, Random& random) {
    bool any_random = false;
    for (const config::Subsystem& subsystem : config.subsystems) {
        // All gateways must have the same serial, even while the Ceph cluster is unreachable.
        if (config.gateway && !subsystem.serial) state.serials[subsystem.nqn] = short_digest(subsystem.nqn);
        if (state.serials.contains(subsystem.nqn)) continue;
        state.serials[subsystem.nqn] = subsystem.serial ? *subsystem.serial : random_serial(random);
        any_random |= !subsystem.serial;
    }
    return any_random;
}

void reconcile(State& state, const config::Config& config, const std::set<NamespaceId>& removed,
               const config::Scope& scope) {
    if (!removed.empty()) retire(state, removed);
    State part;
    if (scope) move_subsystem(*scope, state, part);
    State& affected = scope ? part : state;
    follow_disabled(affected, config);
    follow_identities(affected, config);
    drop_unused(affected, config, removed);
    if (scope) move_subsystem(*scope, part, state);
}

std::set<std::string> configured_identifiers(const config::Config& config) {
    std::set<std::string> all;
    for_each_namespace(config, [&](const NamespaceId&, const config::Namespace& wanted) {
        for (std::string& identifier : given_identifiers(wanted)) all.insert(std::move(identifier));
    });
    return all;
}

config::Config with_identities(config::Config config, const State& state) {
    for (config::Subsystem& subsystem : config.subsystems) {
        const auto serial = state.serials.find(subsystem.nqn);
        if (!subsystem.serial && serial != state.serials.end()) subsystem.serial = serial->second;
    }
    for_each_namespace(config, [&](const NamespaceId& id, config::Namespace& wanted) {
        const KnownDisk* known = state.find(id);
        if (!known || wanted.type == config::NamespaceType::ram) return;
        if (is_redirected(wanted, *known) || is_relabelled(wanted, *known)) return;
        pin_identity(wanted, known->identity);
        wanted.block_size = known->block_size;
        // Or a server that lacks the file would create a blank one under this identity.
        if (wanted.type == config::NamespaceType::file) wanted.size.reset();
    });
    return config;
}

}  // namespace nvmeofd::state
