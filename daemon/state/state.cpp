#include "daemon/state/state.hpp"

#include <fmt/format.h>

#include "config/lookup.hpp"
#include "core/text.hpp"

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

void State::forget(const NamespaceId& id) {
    serials.erase(id.subsystem);
    disks.erase(id);
    former.erase(id);
    vacated.erase(id);
    disabled.erase(id);
    disabled_locations.erase(id);
}

}  // namespace nvmeofd::state
