#include "daemon/state/reconcile.hpp"

#include <algorithm>

#include "daemon/state/durable_file.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::state {
namespace {

template <class Config, class Visit>
void for_each_namespace(Config& config, Visit visit) {
    for (auto& subsystem : config.subsystems) {
        for (auto& wanted : subsystem.namespaces) visit(NamespaceId{subsystem.nqn, wanted.nsid}, wanted);
    }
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
    } else {
        std::erase(state.former[id], disk);
    }
    return disk;
}

void follow_identities(State& state, const config::Config& config) {
    std::map<std::string, std::pair<NamespaceId, std::string>> bearers;  // with their fingerprints
    const auto note = [&](const NamespaceId& id, const KnownDisk& disk) {
        for (std::string& identifier : identifiers_of(disk.identity))
            bearers.try_emplace(std::move(identifier), id, disk.fingerprint);
    };
    for (const auto& [id, disk] : state.disks) note(id, disk);
    for (const auto& [id, disks] : state.former) {
        for (const KnownDisk& disk : disks) note(id, disk);
    }
    // All are taken out before any is put back, as two may change places.
    std::map<NamespaceId, KnownDisk> moved;
    for_each_namespace(config, [&](const NamespaceId& id, const config::Namespace& wanted) {
        for (const std::string& identifier :
             identifiers_of(configured_identity(wanted).value_or(target::Identity{}))) {
            const auto bearer = bearers.find(identifier);
            if (bearer == bearers.end()) continue;
            const auto& [bearer_id, fingerprint] = bearer->second;
            std::optional<KnownDisk> disk = take_disk(state, bearer_id, fingerprint);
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

    std::set<NamespaceId> configured;
    for_each_namespace(config,
                       [&](const NamespaceId& id, const config::Namespace&) { configured.insert(id); });
    std::erase_if(state.disabled,
                  [&](const NamespaceId& id) { return removed.contains(id) && !configured.contains(id); });
    std::erase_if(state.former, [&](const auto& entry) {
        return entry.second.empty() || (!state.find(entry.first) && !configured.contains(entry.first));
    });
}

}  // namespace

std::vector<std::string> identity_clashes(const State& state, const config::Config& config) {
    std::vector<std::string> clashes;
    std::map<std::string, NamespaceId> bearers;
    for_each_namespace(config, [&](const NamespaceId& id, const config::Namespace& wanted) {
        const target::Identity identity =
            expected_identity(wanted, state.find(id)).value_or(target::Identity{});
        for (const std::string& identifier : identifiers_of(identity)) {
            const auto [bearer, added] = bearers.emplace(identifier, id);
            if (added) continue;
            clashes.push_back(fmt::format("{}: {} would share {} with {}; give each its own",
                                          wanted.origin.text(), id.text(), identifier,
                                          bearer->second.text()));
        }
    });
    return clashes;
}

void add_serials(State& state, const config::Config& config, Random& random) {
    for (const config::Subsystem& subsystem : config.subsystems) {
        // Gateways have to agree on it, even while their cluster is away.
        if (config.gateway && !subsystem.serial) state.serials[subsystem.nqn] = short_digest(subsystem.nqn);
        if (state.serials.contains(subsystem.nqn)) continue;
        state.serials[subsystem.nqn] = subsystem.serial ? *subsystem.serial : random_serial(random);
    }
}

void reconcile(State& state, const config::Config& config, const std::set<NamespaceId>& removed) {
    retire(state, removed);
    follow_identities(state, config);
    drop_unused(state, config, removed);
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
