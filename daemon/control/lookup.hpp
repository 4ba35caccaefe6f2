#pragma once

#include "daemon/control/exports.hpp"
#include "daemon/control/refusal.hpp"

/// Resolves the names in a request to disks and ports.
namespace nvmeofd::control {

/// A subsystem and an NSID, or a path, or an SSD's location as config::Ssd::text() writes it.
struct NamespaceName {
    NamespaceId id;
    std::string path;
};

/// `; did you mean "…"?` if `name` is not among `known` and one of them is near it, and otherwise nothing.
std::string spelling_hint(std::string_view name, std::span<const std::string_view> known);

/// The same, among the subsystems.
std::string subsystem_hint(const Exports& exports, std::string_view nqn);

/// The same, among the hosts that it lists.
std::string host_hint(const config::Subsystem& subsystem, std::string_view host);

/// `; there are "a", "b"`.
std::string listeners_hint(const Exports& exports);

/// Null if there is no such namespace. Call it only within the ChangeQueue: a change can destroy the result.
Async<BackingDisk*> find_disk(const Exports& exports, const NamespaceName& name);

/// The same, but throws a Refusal instead of returning null.
Async<BackingDisk*> require_disk(const Exports& exports, const NamespaceName& name);

/// By its NQN, or by the path of one of its disks. The NSID is ignored. Throws a Refusal.
Async<const config::Subsystem*> require_subsystem(const Exports& exports, const NamespaceName& name);

/// By name, ADDRESS:PORT or address. There are several if an address has several ports.
std::vector<const Port*> ports_named(const Exports& exports, const std::string& name);

/// Throws a Refusal unless there is exactly one.
const Port& require_port(const Exports& exports, const std::string& name);

}  // namespace nvmeofd::control
