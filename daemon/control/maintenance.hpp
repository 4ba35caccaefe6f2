#pragma once

#include "daemon/control/lookup.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

struct AdoptRequest {
    NamespaceName name;
    bool keep_identity = false;
    bool force = false;
};

struct DiskChange {
    bool changed = false;
    const BackingDisk* disk = nullptr;  ///< valid until the next change begins
};

struct PortChange {
    bool changed = false;
    Port port;
};

/// The commands that change the state and not the configuration. Each takes effect only once it is durable.
/// Run each through the ChangeQueue.
class Maintenance {
public:
    Maintenance(Exports& exports, Reloader& reloader) : exports_(exports), reloader_(reloader) {}

    Async<DiskChange> set_disabled(const NamespaceName& name, bool disabled);
    Async<DiskChange> adopt(const AdoptRequest& request);
    Async<PortChange> set_drained(const std::string& listener, bool drained, bool force);

private:
    Async<> store_adopted(const NamespaceId& id, const KnownDisk& entry);
    Async<DiskChange> restart(const NamespaceId& id, bool changed);
    BackingDisk& disk_of(const NamespaceId& id) const;

    /// Saves the state. If that fails, it runs `undo` on the state and throws.
    Async<> save(std::function<void(state::State&)> undo);

    Exports& exports_;
    Reloader& reloader_;
};

struct ControllerFilter {
    std::optional<std::string> host;
    std::optional<std::string> subsystem;
    std::optional<uint16_t> id;
};

struct Disconnected {
    size_t count = 0;
    std::vector<std::string> warnings;
};

Disconnected disconnect_controllers(const Exports& exports, const ControllerFilter& filter);

}  // namespace nvmeofd::control
