#pragma once

#include "daemon/control/lookup.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

struct AdoptRequest {
    NamespaceName name;
    bool keep_identity = false;
    bool force = false;
};

/// The commands that change the state rather than the configuration. Each call is a step of an errand,
/// and takes effect only once it is durable.
class Maintenance {
public:
    using VolumeDone = std::function<void(bool changed, const disks::Volume&)>;
    using PortDone = std::function<void(bool changed, const Port&)>;

    Maintenance(Exports& exports, Errands& errands, Reloader& reloader)
        : exports_(exports), errands_(errands), reloader_(reloader) {}

    void set_disabled(const NamespaceName& name, bool disabled, const VolumeDone& done);
    void adopt(const AdoptRequest& request, const VolumeDone& done);
    void set_drained(const std::string& listener, bool drained, bool force, const PortDone& done);

private:
    struct Found;

    void adopt_found(const AdoptRequest& request, const state::NamespaceId& id, const Found& found,
                     const VolumeDone& done);
    void adopt_as_new(const AdoptRequest& request, const disks::Volume& volume, const Found& found,
                      const VolumeDone& done);
    void store_adopted(const state::NamespaceId& id, const state::KnownDisk& disk, const VolumeDone& done);
    void restart(const state::NamespaceId& id, bool changed, const VolumeDone& done);
    disks::Volume& volume_of(const state::NamespaceId& id) const;

    /// Saves the state, or runs `undo` on it and fails the errand.
    void save(std::function<void(state::State&)> undo, std::function<void()> saved);

    Exports& exports_;
    Errands& errands_;
    Reloader& reloader_;
};

struct ControllerFilter {
    std::optional<std::string> host;
    std::optional<std::string> subsystem;
    std::optional<uint16_t> id;
};

/// Returns how many there were.
size_t disconnect_controllers(DataPlane& data_plane, const ControllerFilter& filter);

}  // namespace nvmeofd::control
