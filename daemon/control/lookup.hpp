#pragma once

#include "daemon/control/errands.hpp"
#include "daemon/control/exports.hpp"

/// From the names in a request to what they mean.
namespace nvmeofd::control {

/// A subsystem and an NSID, or a path.
struct NamespaceName {
    state::NamespaceId id;
    std::string path;

    /// A Refusal that says that there is no such namespace.
    Refusal not_found() const;
};

/// A step of an errand. `found` gets null if there is no such namespace.
void find_volume(const Exports& exports, Errands& errands, const NamespaceName& name,
                 const std::function<void(disks::Volume*)>& found);

/// Likewise, but fails the errand instead.
void require_volume(const Exports& exports, Errands& errands, const NamespaceName& name,
                    const std::function<void(disks::Volume&)>& found);

/// By name, ADDRESS:PORT or address. Throws a Refusal.
const Port& require_port(const Exports& exports, const std::string& name);

}  // namespace nvmeofd::control
