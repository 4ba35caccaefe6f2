#include "daemon/state/state.hpp"

#include <fmt/format.h>

#include "config/lookup.hpp"
#include "core/text.hpp"
#include "daemon/state/match_keys.hpp"

namespace nvmeofd::state {

std::string NamespaceId::text() const {
    return fmt::format("namespace {} of {}", nsid, quote(subsystem));
}

const KnownDisk* State::find(const NamespaceId& id) const {
    const auto found = disks.find(id);
    return found == disks.end() ? nullptr : &found->second;
}

bool State::has_used(const NamespaceId& id) const {
    return disks.contains(id) || former.contains(id) || vacated.contains(id);
}

KnownDisk* State::find_disk(const NamespaceId& id, const std::string& fingerprint) {
    const auto present = disks.find(id);
    if (present != disks.end() && present->second.fingerprint == fingerprint) return &present->second;
    const auto earlier = former.find(id);
    if (earlier == former.end()) return nullptr;
    return config::find_by(earlier->second, &KnownDisk::fingerprint, fingerprint);
}

void State::put(const NamespaceId& id, KnownDisk disk) {
    std::vector<KnownDisk>& earlier = former[id];
    if (const KnownDisk* replaced = find(id); replaced && !replaced->location.empty()) {
        std::erase_if(earlier,
                      [&](const KnownDisk& old) { return old.fingerprint == replaced->fingerprint; });
        earlier.push_back(*replaced);
    }
    std::erase_if(earlier, [&](const KnownDisk& old) { return old.fingerprint == disk.fingerprint; });
    if (earlier.size() > former_disks_kept) earlier.erase(earlier.begin());
    if (earlier.empty()) former.erase(id);
    vacated.erase(id);
    disks[id] = std::move(disk);
}

void State::catch_up_with(const State& other) {
    const auto assign = [](const auto&, const auto& theirs, auto& ours) { ours = theirs; };
    // The binding does not compile once State has another member.
    const auto& [its_serials, its_disks, its_former, its_vacated, its_disabled, its_locations, its_drained] =
        other;
    match_keys(its_serials, serials, assign);
    match_keys(its_disks, disks, assign);
    std::tie(former, vacated, disabled, disabled_locations, drained) =
        std::tie(its_former, its_vacated, its_disabled, its_locations, its_drained);
}

void State::forget(const NamespaceId& id) {
    serials.erase(id.subsystem);
    disks.erase(id);
    former.erase(id);
    vacated.erase(id);
    disabled.erase(id);
    disabled_locations.erase(id);
}

}  // namespace nvmeofd::state
