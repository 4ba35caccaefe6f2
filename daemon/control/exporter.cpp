#include "daemon/control/exporter.hpp"

#include <sys/stat.h>

#include "config/values.hpp"
#include "core/storage/place.hpp"
#include "core/text.hpp"
#include "daemon/control/export_id.hpp"
#include "daemon/control/health.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

NamespaceId choose_id(const Exports& exports, const ExportRequest& request, const std::string& location,
                      const std::optional<EarlierExport>& earlier) {
    std::string nqn = request.subsystem.value_or("");
    if (!request.subsystem) {
        // Without --subsystem, a disk never joins a configured subsystem, whose hosts would gain access.
        const bool is_free = earlier && !exports.config().find_subsystem(earlier->id.subsystem);
        nqn = is_free ? earlier->id.subsystem : default_nqn(location, exports.services().random);
    }
    if (request.nsid) return {nqn, *request.nsid};
    if (earlier && earlier->id.subsystem == nqn) return earlier->id;
    return {nqn, choose_nsid(exports.config(), exports.state(), nqn)};
}

/// A host that could only read keeps that limit.
void mask_to(const std::vector<config::Host>& hosts, config::Namespace& wanted) {
    std::vector<config::NamespaceHost> mask = wanted.hosts.value_or(std::vector<config::NamespaceHost>());
    std::erase_if(mask, [&](const config::NamespaceHost& each) {
        return !config::find_by(hosts, &config::Host::nqn, each.nqn);
    });
    for (const config::Host& host : hosts) {
        if (!config::find_by(mask, &config::NamespaceHost::nqn, host.nqn)) mask.push_back({host.nqn});
    }
    wanted.hosts = std::move(mask);
}

struct Inspected {
    config::Namespace wanted;
    bool absent = false;
    storage::Fingerprint fingerprint;
    std::vector<std::string> warnings;
};

[[noreturn]] void refuse_size(const ExportRequest& request) {
    throw Error(printable(request.path) +
                " is a block device, which has a size of its own; leave out --size");
}

Inspected look_at_path(const ExportRequest& request) {
    struct stat status {};
    const bool present = stat(request.path.c_str(), &status) == 0;
    const bool missing = !present && errno == ENOENT;
    const bool is_device =
        present ? S_ISBLK(status.st_mode) : request.path.starts_with("/dev/") && !request.size;
    if (is_device && request.size) refuse_size(request);
    if (missing && !is_device && !request.size) {
        throw Error(printable(request.path) +
                    " does not exist; correct the path, or give --size to create a file");
    }
    Inspected disk{.wanted = {.type = is_device ? config::NamespaceType::block : config::NamespaceType::file,
                              .path = storage::stable_path(request.path),
                              .size = request.size},
                   .absent = !present && request.size};
    if (disk.absent) storage::check_may_create(request.path);
    if (!is_device && storage::is_in_memory(request.path)) {
        disk.warnings.push_back(printable(request.path) +
                                " is on a filesystem in memory, so its contents are lost at the next boot");
    }
    return disk;
}

/// Opens the disk with the options for serving it, to check that this works. It creates nothing.
Inspected inspect(disks::Backends& backends, const ExportRequest& request) {
    if (request.ssd && request.size) refuse_size(request);
    Inspected disk = request.ssd ? Inspected{{.type = config::NamespaceType::nvme, .ssd = *request.ssd}}
                                 : look_at_path(request);
    config::Namespace& wanted = disk.wanted;
    wanted.block_size = request.block_size;
    wanted.read_only = request.read_only.value_or(false);
    if (disk.absent) return disk;

    const storage::OpenedDisk opened = backends.open(
        {}, wanted, {.read_only = wanted.read_only, .block_size = wanted.block_size.value_or(0)});
    const storage::Geometry& geometry = opened.geometry;
    disk.fingerprint = opened.fingerprint;
    wanted.block_size = wanted.block_size.value_or(geometry.smallest_block);
    if (!request.size && geometry.size < *wanted.block_size) {
        throw Error(printable(request.path) + " holds less than one block; for a file, give --size");
    }
    return disk;
}

/// The namespace that served this SSD through its other driver.
const BackingDisk* under_other_driver(const Exports& exports, const Inspected& found) {
    if (found.wanted.type != config::NamespaceType::nvme && found.fingerprint.ssd_key.empty()) return nullptr;
    for (const auto& [id, disk] : exports.disks().all()) {
        if (disk->wanted().type != found.wanted.type && state::is_device(disk->wanted().type) &&
            !disk->is_online() &&
            state::is_same_disk(found.wanted, exports.state().find(id), found.fingerprint))
            return disk.get();
    }
    return nullptr;
}

}  // namespace

Async<EditResult> Exporter::add_export(const ExportRequest& request) {
    const NamespaceName name{.path = request.path};
    const BackingDisk* exported = co_await find_disk(exports_, name);
    Async<Edit> make_edit = exported ? edit_for_exported(request, *exported) : edit_for_new(request);
    const Edit edit = co_await std::move(make_edit);
    co_return co_await serve(request, edit);
}

Async<Edit> Exporter::edit_for_new(const ExportRequest& request) {
    const disks::Services& services = exports_.services();
    const auto look = [&backends = services.backends, request] { return inspect(backends, request); };
    Inspected disk = co_await ask_disk(services, request.path, look);
    config::Namespace& wanted = disk.wanted;
    if (const BackingDisk* same = under_other_driver(exports_, disk)) {
        config::Namespace moved = same->wanted();
        std::tie(moved.type, moved.path, moved.ssd) = std::tie(wanted.type, wanted.path, wanted.ssd);
        co_return edit_in_place(request, same->id(), moved);
    }
    std::optional<EarlierExport> earlier;
    if (!disk.absent)
        earlier = find_earlier_export(exports_.config(), exports_.state(), wanted, disk.fingerprint);
    if (earlier && request.block_size.value_or(earlier->block_size) != earlier->block_size) earlier.reset();
    const NamespaceId id = choose_id(exports_, request, location_of(wanted), earlier);
    wanted.nsid = id.nsid;
    if (const BackingDisk* other = exports_.disks().find(id)) {
        throw Error(fmt::format("{} is taken, in {}; choose another with --nsid", id.text(),
                                other->wanted().origin.text()));
    }
    if (!services.state_store.problem().empty()) throw Error(services.state_store.problem());
    state::pin_identity(wanted, earlier ? earlier->identity : state::random_identity(services.random));
    if (earlier) wanted.block_size = earlier->block_size;

    Edit edit = edit_for(request, id.subsystem, wanted);
    edit.warnings = std::move(disk.warnings);
    if (!earlier || earlier->id != id) {
        if (auto warning = reuse_warning(exports_.state(), id, location_of(wanted)))
            edit.warnings.push_back(*warning);
    }
    if (earlier && earlier->id != id) {
        edit.warnings.push_back(fmt::format("{} was {}, and hosts that know it as that will not find it",
                                            printable(request.path), earlier->id.text()));
    }
    if (disk.absent) edit.prepare = [this, id, wanted] { return create_file(id, wanted); };

    changes_.on_failure([&store = exports_.store(), id, earlier]() -> Async<> {
        if (earlier && restore_earlier_export(store.current(), *earlier, id)) store.save();
        // No host has seen an identity that never became durable, so its NSID is still unused.
        if (!earlier && !store.durable().find(id) && store.current().disks.erase(id)) store.save();
        co_return;
    });
    co_return edit;
}

Async<Edit> Exporter::edit_for_exported(const ExportRequest& request, const BackingDisk& disk) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): stopping can destroy `disk`
    const NamespaceId id = disk.id();
    config::Namespace wanted = disk.wanted();
    if (request.path != location_of(wanted)) {
        // Keep the configured path while it leads to the disk. After a rename, use the new one.
        const auto choose_path = [configured = wanted.path, given = request.path] {
            return disks::place_of(configured) == disks::place_of(given) ? configured
                                                                         : storage::stable_path(given);
        };
        wanted.path = co_await ask_disk(exports_.services(), request.path, choose_path);
    } else if (disk.has_stale_path()) {
        throw Error(disk.problem());
    }
    co_return edit_in_place(request, id, wanted);
}

Edit Exporter::edit_in_place(const ExportRequest& request, const NamespaceId& id,
                             config::Namespace wanted) const {
    if (request.subsystem.value_or(id.subsystem) != id.subsystem ||
        request.nsid.value_or(id.nsid) != id.nsid) {
        throw Error(fmt::format("{} is already exported as {}, in {}", printable(request.path), id.text(),
                                wanted.origin.text()));
    }
    const BackingDisk* disk = exports_.disks().find(id);
    if (!disk) throw Error("the daemon is stopping");
    // What only spells out how the disk is served needs no edit, so that a repeat works on any file.
    const KnownDisk served = disk->listed().value_or(KnownDisk{});
    if (request.size &&
        (wanted.size || wanted.type != config::NamespaceType::file || request.size != served.size))
        wanted.size = request.size;
    if (request.block_size && request.block_size != wanted.block_size.value_or(served.block_size))
        wanted.block_size = request.block_size;
    wanted.read_only = request.read_only.value_or(wanted.read_only);
    return edit_for(request, id.subsystem, wanted);
}

Edit Exporter::edit_for(const ExportRequest& request, const std::string& nqn,
                        config::Namespace wanted) const {
    if (request.only_hosts) mask_to(request.hosts, wanted);
    Edit edit{.draft = editor_.new_draft(), .id = {nqn, wanted.nsid}, .options = request.options};
    if (request.only_hosts) edit.guard = Guard::disks_and_paths;
    Draft& draft = edit.draft;
    const auto serial = exports_.state().serials.find(nqn);
    draft.declare_subsystem(nqn, serial != exports_.state().serials.end()
                                     ? serial->second
                                     : state::random_serial(exports_.services().random));
    draft.put_namespace(nqn, wanted);
    if (request.allow_any_host) draft.set_any_host(nqn, true);
    for (const config::Host& host : request.hosts) draft.allow(nqn, host);
    choose_listeners(request, edit);

    if (request.read_only.value_or(false) || request.only_hosts)
        edit.withdrawal.writes.push_back({.subsystem = nqn, .nsid = wanted.nsid});
    for (const config::Host& host : request.hosts) {
        if (host.has_key()) edit.withdrawal.writes.push_back({.subsystem = nqn, .host = host.nqn});
    }
    return edit;
}

/// A subsystem that would have no listener gets RDMA's wildcard, never a TCP port. On a machine without RDMA
/// that would wait and be unhealthy for good, so it goes again when a TCP listener takes its place.
void Exporter::choose_listeners(const ExportRequest& request, Edit& edit) const {
    const NamespaceId& id = edit.id;
    Draft& draft = edit.draft;
    const Endpoint wildcard{.address = "0.0.0.0"};
    if (request.listen.empty()) return draft.serve_by_default(id.subsystem, wildcard);

    // It cannot stay beside an address on its port. Replacing a drained one would end the drain.
    std::vector<Endpoint> covered = request.listen;
    std::erase_if(covered, [&](const Endpoint& endpoint) { return endpoint.wildcard() != wildcard; });
    if (!covered.empty() && !config::contains(covered, wildcard) &&
        !exports_.state().drained.contains(wildcard.text()) &&
        draft.replace_default_listener(wildcard, covered))
        edit.guard = Guard::disks_and_paths;

    const config::Subsystem* const subsystem = exports_.config().find_subsystem(id.subsystem);
    const size_t others = subsystem ? subsystem->namespaces.size() - !!subsystem->find_namespace(id.nsid) : 0;
    for (const Endpoint& endpoint : request.listen) {
        if (draft.serve_on(id.subsystem, endpoint) && endpoint.is_tcp() && others && !request.options.force) {
            throw Error(
                fmt::format("{} would serve every namespace of {}, which has {} more; give --force for that",
                            endpoint.text(), quote(id.subsystem), others));
        }
    }
    const auto lacks_a_device = [&](const Port& port) {
        return port.listener.endpoint == wildcard && port.state && port.state->no_device;
    };
    if (std::ranges::all_of(request.listen, &Endpoint::is_tcp) &&
        std::ranges::any_of(exports_.ports(), lacks_a_device))
        draft.remove_unneeded_listener(wildcard, id.subsystem);
}

Async<EditResult> Exporter::serve(const ExportRequest& request, const Edit& edit) {
    EditResult result = co_await editor_.apply(edit);
    if (request.options.dry_run) co_return result;

    // A disk can be busy for a moment after inspect() has closed it, because udev then opens it.
    const disks::Loop& loop = exports_.loop();
    const auto has_an_outcome = [&, until = loop.now() + disks::disk_timeout] {
        const BackingDisk* disk = exports_.disks().find(edit.id);
        if (!disk) return true;
        return !disk->unsettled_since() &&
               (disk->condition() != disks::Condition::waiting || loop.now() >= until);
    };
    co_await poll_until(has_an_outcome, answer_timeout);
    check_served(request, result);
    co_return result;
}

void Exporter::check_served(const ExportRequest& request, EditResult& result) const {
    const BackingDisk* disk = exports_.disks().find(result.id);
    if (!disk) throw Error("the daemon is stopping");
    const std::string path = printable(request.path);
    if (disk->condition() == disks::Condition::disabled) return result.warnings.push_back(disk->problem());
    if (!disk->is_online()) {
        throw Error(fmt::format("{} cannot be served, so nothing has changed: {}", path, disk->problem()));
    }
    if (!request.size) return;
    if (is_short(*disk)) {
        throw Error(fmt::format("{} has not grown to {}; the daemon's log says why", path,
                                format_bytes(*request.size)));
    }
    if (disk->listed()->size > *request.size) {
        result.warnings.push_back(fmt::format("{} holds more than {}, and a file is never shrunk", path,
                                              format_bytes(*request.size)));
    }
}

Async<> Exporter::create_file(const NamespaceId& id, const config::Namespace& wanted) {
    const disks::Services& services = exports_.services();
    const Job<bool> creation(services, [&backends = services.backends, id, wanted] {
        return backends.open(id, wanted, {.create_size = wanted.size.value_or(0)}).created;
    });
    if (!co_await creation.wait(answer_timeout)) {
        spawn(services.loop, remove_late_file(creation, wanted.path));
        throw_disk_timeout(wanted.path);
    }
    if (!co_await creation.result()) co_return;
    changes_.on_failure([this, id, wanted]() -> Async<> {
        // Once its identity is durable, a host may have written to the file.
        const KnownDisk* known = exports_.store().durable().find(id);
        if (!known || known->identity.uuid != wanted.uuid) co_await remove_unless_exported(wanted.path);
    });
}

/// For a file whose creation goes on after its export has timed out.
Async<> Exporter::remove_late_file(Job<bool> creation, std::string path) {
    bool created = false;
    try {
        created = co_await creation.result();
        if (created) co_await changes_.run(remove_unless_exported(path));
    } catch (const std::exception& error) {
        if (created) log::warning("a failed export has left its file behind: {}", error.what());
    }
}

Async<bool> Exporter::remove_unless_exported(const std::string& path) {
    const NamespaceName name{.path = path};
    if (co_await find_disk(exports_, name)) co_return false;
    const auto remove = [path] { return std::filesystem::remove(path); };
    co_return co_await ask_disk(exports_.services(), path, remove);
}

}  // namespace nvmeofd::control
