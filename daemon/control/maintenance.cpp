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

}  // namespace

Async<Maintenance::Found> Maintenance::find_replacement(const BackingDisk& disk) const {
    const config::Namespace& wanted = disk.wanted();
    if (!state::keeps_data(wanted.type))
        throw Error(disk.id().text() + " has no disk that could be replaced");
    if (wanted.type == config::NamespaceType::rbd) {
        throw Error("an RBD image has its identity with it; to serve another in place of " +
                    disk.id().text() + ", reload without the namespace and then with it");
    }
    const std::string location = location_of(wanted);
    const auto look = [&backends = exports_.services().backends, id = disk.id(), wanted, location,
                       place = disk.idle() ? "" : disk.place(),
                       held = Found{disk.fingerprint(), disk.geometry()}] {
        if (!place.empty() && disks::place_of(location) == place) return held;
        const storage::OpenedDisk opened = backends.peek(id, wanted);
        return Found{opened.fingerprint, opened.geometry};
    };
    co_return co_await ask_disk(exports_.services(), location, look);
}

KnownDisk Maintenance::with_old_identity(const BackingDisk& disk, const Found& found, bool force) const {
    const NamespaceId& id = disk.id();
    const KnownDisk* known = exports_.state().find(id);
    if (!state::expected_identity(disk.wanted(), known)) {
        throw Error(id.text() + " has no identity yet that it could keep; adopt the disk with a new one");
    }
    KnownDisk entry = state::describe_disk(disk.wanted(), known, found.fingerprint, found.geometry,
                                           exports_.services().random);
    if (state::is_device(disk.wanted().type) && found.geometry.smallest_block > entry.block_size) {
        throw Error(fmt::format(
            "{} needs blocks of {} bytes, and hosts know this namespace with blocks of {}; use another disk",
            printable(entry.location), found.geometry.smallest_block, entry.block_size));
    }
    // Hosts keep their filesystems mounted, and an incomplete copy would corrupt them.
    if (known && entry.size < known->size && !force) {
        throw Error(fmt::format(
            "{} holds {} bytes, and the disk that it would replace held {}; finish the copy, or use --force",
            printable(entry.location), entry.size, known->size));
    }
    return entry;
}

/// If the configuration sets the identity, this also writes the new one there.
Async<KnownDisk> Maintenance::with_new_identity(const BackingDisk& disk, const Found& found,
                                                ChangeOptions options) {
    const NamespaceId& id = disk.id();
    const std::set<std::string> hosts = hosts_using(exports_, disk);
    if (!hosts.empty() && !options.force) {
        throw Refusal(Refusal::Kind::in_use,
                      "connected hosts would lose a disk; disconnect them first, or use --force",
                      {fmt::format("{} is in use by {}", id.text(), quote_each(hosts))});
    }
    Random& random = exports_.services().random;
    config::Namespace wanted = disk.wanted();
    const bool pinned = state::configured_identity(wanted).has_value();
    state::pin_identity(wanted, state::random_identity(random));
    const KnownDisk entry = state::describe_disk(wanted, nullptr, found.fingerprint, found.geometry, random);

    Draft draft(exports_.configuration(), reloader_.locations());
    if (pinned) draft.put_namespace(id.subsystem, wanted);
    options.force = true;
    co_await reloader_.amend(draft, options);
    co_return entry;
}

Async<DiskChange> Maintenance::set_disabled(const NamespaceName& name, bool disabled, bool dry_run) {
    const BackingDisk* disk = co_await require_disk(exports_, name);
    const NamespaceId id = disk->id();
    const bool reopens = !disabled && disk->flush_failed();
    if (dry_run) co_return DiskChange{reopens || exports_.state().disabled.contains(id) != disabled, disk};
    if (set_membership(exports_.store().current().disabled, id, disabled)) {
        const auto undo = [&](state::State& state) { set_membership(state.disabled, id, !disabled); };
        co_await save(undo);
        log::info("{} is {}", id.text(), disabled ? "disabled" : "enabled");
        co_return co_await restart(id, true);
    }
    if (disk->is_online() && !reopens) co_return DiskChange{false, disk};
    co_return co_await restart(id, reopens);
}

Async<DiskChange> Maintenance::adopt(const AdoptRequest& request) {
    const BackingDisk* named = co_await require_disk(exports_, request.name);
    const NamespaceId id = named->id();
    const Found found = co_await find_replacement(*named);

    const BackingDisk& disk = disk_of(id);
    KnownDisk entry;
    if (!request.keep_identity) {
        entry = co_await with_new_identity(disk, found, request.options);
    } else if (disk.is_online() &&
               state::is_same_disk(disk.wanted(), exports_.state().find(id), found.fingerprint)) {
        co_return DiskChange{false, &disk};
    } else {
        entry = with_old_identity(disk, found, request.options.force);
    }
    if (!entry.size) throw Error(printable(entry.location) + " holds less than one block");
    if (request.options.dry_run) co_return DiskChange{true, &disk_of(id)};
    co_await store_adopted(id, entry);
    co_return co_await restart(id, true);
}

Async<> Maintenance::store_adopted(const NamespaceId& id, const KnownDisk& entry) {
    const KnownDisk* known = exports_.state().find(id);
    const auto undo = [id, before = known ? std::optional(*known) : std::nullopt](state::State& state) {
        state.disks.erase(id);
        if (before) state.disks[id] = *before;
    };
    // The record is loaded if it exists. It may be missing, as `adopt` is also the remedy for a lost record.
    (exports_.store().current().disks[id] = entry).has_record = false;
    co_await save(undo);
    log::info("{} adopts {} as {}", id.text(), entry.description,
              state::identifiers_of(entry.identity).at(0));
}

Async<DiskChange> Maintenance::restart(const NamespaceId& id, bool changed) {
    // A failed flush stays reported while the namespace is disabled.
    const bool disabled = exports_.state().disabled.contains(id);
    const bool clears_failure = !disabled && disk_of(id).flush_failed();
    disabled ? disk_of(id).restart() : disk_of(id).reopen();
    co_await exports_.settle();
    if (clears_failure) {
        const std::string problem = co_await exports_.save_state();
        if (!problem.empty()) throw Error("the failed flush is cleared only until a restart: " + problem);
    }
    co_return DiskChange{changed, &disk_of(id)};
}

/// While a change runs, its disk can disappear only because the daemon is stopping.
BackingDisk& Maintenance::disk_of(const NamespaceId& id) const {
    BackingDisk* disk = exports_.disks().find(id);
    if (!disk) throw Error("the daemon is stopping");
    return *disk;
}

Async<PortChange> Maintenance::set_drained(const std::string& listener, bool drained, ChangeOptions options) {
    const Port& port = require_port(exports_, listener);
    if (exports_.is_drained(port) == drained) co_return PortChange{false, port};
    if (std::vector<std::string> stranded = hosts_depending_on(exports_, port);
        drained && !options.force && !stranded.empty()) {
        throw Refusal(
            Refusal::Kind::in_use,
            fmt::format("{} is the last path of connected hosts; connect them through another listener "
                        "first, or use --force",
                        quote(port.listener.name)),
            std::move(stranded));
    }
    if (options.dry_run) co_return PortChange{true, port};
    const std::string endpoint = port.listener.endpoint.text();
    set_membership(exports_.store().current().drained, endpoint, drained);
    const auto undo = [&](state::State& state) { set_membership(state.drained, endpoint, !drained); };
    co_await save(undo);
    log::info("listener {} is {}", quote(port.listener.name), drained ? "drained" : "no longer drained");
    co_await exports_.settle();
    co_return PortChange{true, port};
}

Async<> Maintenance::save(std::function<void(state::State&)> undo) {
    const std::string problem = co_await exports_.save_state();
    if (problem.empty()) co_return;
    undo(exports_.store().current());
    exports_.publish();  // the change may have reached the target while it was being saved
    throw Error(problem);
}

Disconnected disconnect_controllers(const Exports& exports, const ControllerFilter& filter, bool dry_run) {
    Disconnected ended;
    const std::vector<target::ControllerInfo> controllers = exports.data_plane().controllers(std::nullopt);
    std::vector<std::string_view> hosts;
    for (const target::ControllerInfo& controller : controllers) {
        hosts.push_back(controller.host.nqn);
        const bool matches = filter.host.value_or(controller.host.nqn) == controller.host.nqn &&
                             filter.subsystem.value_or(controller.subsystem) == controller.subsystem &&
                             filter.id.value_or(controller.id) == controller.id;
        if (matches && (dry_run || exports.data_plane().disconnect(controller.subsystem, controller.id)))
            ++ended.count;
    }
    if (ended.count) return ended;
    if (const std::string hint = spelling_hint(filter.host.value_or(""), hosts); !hint.empty())
        ended.warnings.push_back(fmt::format("no host {} is connected{}", quote(*filter.host), hint));
    if (const std::string hint = subsystem_hint(exports, filter.subsystem.value_or("")); !hint.empty())
        ended.warnings.push_back("there is no subsystem " + quote(*filter.subsystem) + hint);
    return ended;
}

}  // namespace nvmeofd::control
