#include "daemon/control/maintenance.hpp"

#include "core/text.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

/// Returns whether that changed the set.
template <class T>
bool set_membership(std::set<T>& set, const T& value, bool member) {
    return member ? set.insert(value).second : set.erase(value) != 0;
}

/// Hosts go on with their filesystems, which a copy that was cut short would ruin.
void check_can_replace(const state::KnownDisk& known, const state::KnownDisk& disk, bool force) {
    if (disk.size >= known.size || force) return;
    throw Error(fmt::format(
        "{} holds {} bytes, and the disk that it would replace held {}; finish the copy, or use --force",
        printable(disk.location), disk.size, known.size));
}

}  // namespace

struct Maintenance::Found {
    storage::Fingerprint fingerprint;
    storage::Geometry geometry;
};

void Maintenance::set_disabled(const NamespaceName& name, bool disabled, const VolumeDone& done) {
    require_volume(exports_, errands_, name, [this, disabled, done](const disks::Volume& volume) {
        const state::NamespaceId& id = volume.id();
        if (set_membership(exports_.services().keeper.current().disabled, id, disabled)) {
            return save(
                [id, disabled](state::State& state) { set_membership(state.disabled, id, !disabled); },
                [this, id, disabled, done] {
                    log::info("{} is {}", id.text(), disabled ? "disabled" : "enabled");
                    restart(id, true, done);
                });
        }
        const bool reopens = !disabled && volume.flush_failed();
        if (volume.condition() == disks::Condition::online && !reopens) return done(false, volume);
        restart(id, reopens, done);
    });
}

void Maintenance::adopt(const AdoptRequest& request, const VolumeDone& done) {
    require_volume(exports_, errands_, request.name, [this, request, done](const disks::Volume& volume) {
        if (!state::keeps_data(volume.wanted().type))
            throw Error(volume.id().text() + " has no disk that could be replaced");
        const config::Namespace& wanted = volume.wanted();
        if (wanted.type == config::NamespaceType::rbd) {
            throw Error("an RBD image has its identity with it; to serve another in place of " +
                        volume.id().text() + ", reload without the namespace and then with it");
        }
        const std::string location = state::location_of(wanted);
        const auto look = [&backends = exports_.services().backends, id = volume.id(), wanted, location,
                           place = volume.idle() ? "" : volume.place(),
                           held = Found{volume.fingerprint(), volume.geometry()}] {
            if (!place.empty() && disks::place_of(location) == place) return held;
            const storage::OpenedDisk disk = backends.peek(id, wanted);
            return Found{disk.fingerprint, disk.geometry};
        };
        errands_.ask_disk(location, look, [this, request, id = volume.id(), done](const Found& found) {
            adopt_found(request, id, found, done);
        });
    });
}

void Maintenance::adopt_found(const AdoptRequest& request, const state::NamespaceId& id, const Found& found,
                              const VolumeDone& done) {
    const disks::Volume& volume = volume_of(id);
    const state::KnownDisk* known = exports_.state().find(id);
    if (!request.keep_identity) return adopt_as_new(request, volume, found, done);

    const bool serving_it = volume.condition() == disks::Condition::online &&
                            state::is_same_disk(volume.wanted(), known, found.fingerprint);
    if (serving_it) return done(false, volume);
    if (!state::expected_identity(volume.wanted(), known)) {
        throw Error(id.text() + " has no identity yet that it could keep; adopt the disk with a new one");
    }
    const state::KnownDisk disk = state::describe_disk(volume.wanted(), known, found.fingerprint,
                                                       found.geometry, exports_.services().random);
    if (volume.wanted().type == config::NamespaceType::block &&
        found.geometry.smallest_block > disk.block_size) {
        throw Error(fmt::format(
            "{} needs blocks of {} bytes, and hosts know this namespace with blocks of {}; use another disk",
            printable(disk.location), found.geometry.smallest_block, disk.block_size));
    }
    if (known) check_can_replace(*known, disk, request.force);
    store_adopted(id, disk, done);
}

void Maintenance::adopt_as_new(const AdoptRequest& request, const disks::Volume& volume, const Found& found,
                               const VolumeDone& done) {
    const state::NamespaceId& id = volume.id();
    const std::set<std::string> hosts = hosts_using(exports_, volume);
    if (!hosts.empty() && !request.force) {
        throw Refusal(Refusal::Kind::in_use,
                      "connected hosts would lose a disk; disconnect them first, or use --force",
                      {fmt::format("{} is in use by {}", id.text(), quote_each(hosts))});
    }
    Random& random = exports_.services().random;
    config::Namespace wanted = volume.wanted();
    const bool pinned = state::configured_identity(wanted).has_value();
    state::pin_identity(wanted, state::random_identity(random));
    const state::KnownDisk disk =
        state::describe_disk(wanted, nullptr, found.fingerprint, found.geometry, random);

    Draft draft(exports_.configuration(), reloader_.locations());
    if (pinned) draft.put_namespace(id.subsystem, wanted);
    reloader_.amend(draft, true, std::nullopt,
                    [this, id, disk, done](const ReloadResult&) { store_adopted(id, disk, done); });
}

void Maintenance::store_adopted(const state::NamespaceId& id, const state::KnownDisk& disk,
                                const VolumeDone& done) {
    if (!disk.size) throw Error(printable(disk.location) + " holds less than one block");
    const state::KnownDisk* known = exports_.state().find(id);
    const auto undo = [id, before = known ? std::optional(*known) : std::nullopt](state::State& state) {
        state.disks.erase(id);
        if (before) state.disks[id] = *before;
    };
    // Its record is read if it is there, but may be missing: adopting is also the way past that.
    (exports_.services().keeper.current().disks[id] = disk).has_record = false;
    save(undo, [this, id, disk, done] {
        log::info("{} adopts {} as {}", id.text(), disk.description,
                  state::identifiers_of(disk.identity).at(0));
        restart(id, true, done);
    });
}

void Maintenance::restart(const state::NamespaceId& id, bool changed, const VolumeDone& done) {
    // A failed flush shows for as long as the namespace is disabled.
    exports_.state().disabled.contains(id) ? volume_of(id).restart() : volume_of(id).reopen();
    exports_.settle(errands_.resume([this, id, changed, done] { done(changed, volume_of(id)); }));
}

/// Only an errand changes which volumes there are, unless the daemon is stopping.
disks::Volume& Maintenance::volume_of(const state::NamespaceId& id) const {
    disks::Volume* volume = exports_.disks().find(id);
    if (!volume) throw Error("the daemon is stopping");
    return *volume;
}

void Maintenance::set_drained(const std::string& listener, bool drained, bool force, const PortDone& done) {
    const Port& port = require_port(exports_, listener);
    if (exports_.is_drained(port) == drained) return done(false, port);
    if (std::vector<std::string> stranded = hosts_depending_on(exports_, port);
        drained && !force && !stranded.empty()) {
        throw Refusal(
            Refusal::Kind::in_use,
            fmt::format("{} is the last path of connected hosts; connect them through another listener "
                        "first, or use --force",
                        quote(port.listener.name)),
            std::move(stranded));
    }
    const std::string endpoint = port.listener.endpoint.text();
    set_membership(exports_.services().keeper.current().drained, endpoint, drained);
    save([endpoint, drained](state::State& state) { set_membership(state.drained, endpoint, !drained); },
         [this, &port, drained, done] {
             log::info("listener {} is {}", quote(port.listener.name),
                       drained ? "drained" : "no longer drained");
             exports_.settle(errands_.resume([&port, done] { done(true, port); }));
         });
}

void Maintenance::save(std::function<void(state::State&)> undo, std::function<void()> saved) {
    disks::Keeper& keeper = exports_.services().keeper;
    keeper.save(errands_.resume(
        [this, &keeper, undo = std::move(undo), saved = std::move(saved)](const std::string& problem) {
            if (problem.empty()) return saved();
            undo(keeper.current());
            exports_.settle([] {});  // a change on its way to the disk may have reached the target
            throw Error(problem);
        }));
}

size_t disconnect_controllers(DataPlane& data_plane, const ControllerFilter& filter) {
    size_t count = 0;
    for (const target::ControllerInfo& controller : data_plane.controllers()) {
        const bool matches = filter.host.value_or(controller.host.nqn) == controller.host.nqn &&
                             filter.subsystem.value_or(controller.subsystem) == controller.subsystem &&
                             filter.id.value_or(controller.id) == controller.id;
        if (matches && data_plane.disconnect(controller.subsystem, controller.id)) ++count;
    }
    return count;
}

}  // namespace nvmeofd::control
