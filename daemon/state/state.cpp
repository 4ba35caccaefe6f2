#include "daemon/state/state.hpp"

#include <fmt/core.h>

#include "core/text.hpp"

namespace nvmeofd::state {

std::string NamespaceId::text() const {
    return fmt::format("namespace {} of {}", nsid, quote(subsystem));
}

const KnownDisk* State::find(const NamespaceId& id) const {
    const auto found = disks.find(id);
    return found == disks.end() ? nullptr : &found->second;
}

}  // namespace nvmeofd::state
