#pragma once

#include "daemon/control/lookup.hpp"
#include "daemon/control/outcome.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

struct AdoptRequest {
    NamespaceName name;
    bool keep_identity = false;
    ChangeOptions options;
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

    Async<DiskChange> set_disabled(const NamespaceName& name, bool disabled, bool dry_run);
    Async<DiskChange> adopt(const AdoptRequest& request);
    Async<PortChange> set_drained(const std::string& listener, bool drained, ChangeOptions options);

    // These are in maintenance_all.cpp. Neither clears a failed flush.

    Async<Outcome> enable_all(bool dry_run);

    /// Keeps the identity of each namespace whose path leads to another disk. Without force it only names
    /// them.
    Async<Outcome> adopt_all(ChangeOptions options);

private:
    struct Found {
        storage::Fingerprint fingerprint;
        storage::Geometry geometry;
    };

    /// Probes the disk that the namespace's path leads to now.
    Async<Found> find_replacement(const BackingDisk& disk) const;
    KnownDisk with_old_identity(const BackingDisk& disk, const Found& found, bool force) const;
    Async<KnownDisk> with_new_identity(const BackingDisk& disk, const Found& found, ChangeOptions options);
    Async<std::map<NamespaceId, KnownDisk>> find_moved(std::vector<std::string>& problems);
    Async<> reopen_all(const std::vector<NamespaceId>& ids, Outcome& outcome);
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

Disconnected disconnect_controllers(const Exports& exports, const ControllerFilter& filter, bool dry_run);

}  // namespace nvmeofd::control
