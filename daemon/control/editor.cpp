#include "daemon/control/editor.hpp"

#include <sys/stat.h>

#include "config/values.hpp"
#include "core/text.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

struct Inspected {
    config::Namespace wanted;
    bool absent = false;
};

/// Opens the disk as it would be served, to learn that it can be. It creates nothing.
Inspected inspect(disks::Backends& backends, const ExportRequest& request) {
    struct stat status {};
    const bool present = stat(request.path.c_str(), &status) == 0;
    const bool is_device =
        present ? S_ISBLK(status.st_mode) : request.path.starts_with("/dev/") && !request.size;
    if (is_device && request.size) {
        throw Error(printable(request.path) +
                    " is a block device, which has a size of its own; leave out the size");
    }
    config::Namespace wanted{.type = is_device ? config::NamespaceType::block : config::NamespaceType::file,
                             .path = storage::stable_path(request.path),
                             .size = request.size,
                             .block_size = request.block_size,
                             .read_only = request.read_only.value_or(false)};
    if (!present && request.size) return {wanted, true};

    const storage::Geometry geometry =
        backends
            .open({}, wanted, {.read_only = wanted.read_only, .block_size = wanted.block_size.value_or(0)})
            .geometry;
    wanted.block_size = wanted.block_size.value_or(geometry.smallest_block);
    if (!request.size && geometry.size < *wanted.block_size) {
        throw Error(printable(request.path) + " holds less than one block; for a file, give a size");
    }
    return {wanted, false};
}

uint32_t free_nsid(const config::Subsystem* subsystem) {
    std::set<uint32_t> used;
    if (subsystem) {
        for (const config::Namespace& wanted : subsystem->namespaces) used.insert(wanted.nsid);
    }
    uint32_t nsid = 1;
    while (used.contains(nsid)) ++nsid;
    return nsid;
}

/// Unlike a name made from the machine's and the disk's, it is certain to be unique (section 4.5).
std::string random_nqn(Random& random) {
    return "nqn.2014-08.org.nvmexpress:uuid:" + config::uuid_text(state::random_identity(random).uuid);
}

}  // namespace

void Editor::add_export(const ExportRequest& request, const Done& done) {
    find_volume(
        exports_, errands_, {.path = request.path}, [this, request, done](const disks::Volume* volume) {
            if (volume) return export_again(request, *volume, done);
            errands_.ask_disk(
                request.path,
                [&backends = exports_.services().backends, request] { return inspect(backends, request); },
                [this, request, done](const Inspected& disk) {
                    export_new(request, disk.wanted, disk.absent, done);
                });
        });
}

void Editor::export_new(const ExportRequest& request, config::Namespace wanted, bool absent,
                        const Done& done) {
    const disks::Services& services = exports_.services();
    const std::string nqn = request.subsystem ? *request.subsystem : random_nqn(services.random);
    wanted.nsid = request.nsid.value_or(free_nsid(exports_.config().find_subsystem(nqn)));
    const state::NamespaceId id{nqn, wanted.nsid};
    if (const disks::Volume* other = exports_.disks().find(id)) {
        throw Error(
            fmt::format("{} is taken, in {}; choose another NSID", id.text(), other->wanted().origin.text()));
    }
    if (!services.keeper.problem().empty()) throw Error(services.keeper.problem());
    state::pin_identity(wanted, state::random_identity(services.random));

    const auto new_file = absent ? std::optional(NewFile{id, wanted}) : std::nullopt;
    amend(draft_export(request, nqn, wanted), id, false, new_file, done);
}

void Editor::export_again(const ExportRequest& request, const disks::Volume& volume, const Done& done) {
    const state::NamespaceId& id = volume.id();
    if (request.subsystem.value_or(id.subsystem) != id.subsystem ||
        request.nsid.value_or(id.nsid) != id.nsid) {
        throw Error(fmt::format("{} is already exported as {}, in {}", printable(request.path), id.text(),
                                volume.wanted().origin.text()));
    }
    config::Namespace wanted = volume.wanted();
    if (request.size) wanted.size = request.size;
    if (request.block_size) wanted.block_size = request.block_size;
    wanted.read_only = request.read_only.value_or(wanted.read_only);
    amend(draft_export(request, id.subsystem, wanted), id, false, {}, done);
}

Draft Editor::draft_export(const ExportRequest& request, const std::string& nqn,
                           const config::Namespace& wanted) const {
    Draft draft(exports_.configuration(), reloader_.locations());
    const auto serial = exports_.state().serials.find(nqn);
    draft.declare_subsystem(nqn, serial != exports_.state().serials.end()
                                     ? serial->second
                                     : state::random_serial(exports_.services().random));
    draft.put_namespace(nqn, wanted);
    if (request.allow_any_host) draft.set_any_host(nqn, true);

    const config::Subsystem* subsystem = exports_.config().find_subsystem(nqn);
    for (const std::string& host : request.hosts) {
        if (!subsystem || !subsystem->find_host(host)) draft.allow(nqn, {.nqn = host});
    }
    for (const config::Endpoint& endpoint : request.listen) draft.add_listener(endpoint);
    if (request.listen.empty() && exports_.config().listeners.empty())
        draft.add_listener({.address = "0.0.0.0"});
    return draft;
}

void Editor::remove_export(const NamespaceName& name, bool force, const Done& done) {
    find_volume(exports_, errands_, name, [this, force, done](const disks::Volume* volume) {
        if (!volume) return done({});
        Draft draft(exports_.configuration(), reloader_.locations());
        draft.remove_namespace(volume->id());
        amend(draft, volume->id(), force, {}, done);
    });
}

void Editor::set_access(const AccessRequest& request, const Done& done) {
    const auto edit = [this, request, done](const std::string& nqn) {
        if (!exports_.config().find_subsystem(nqn)) {
            throw Refusal(Refusal::Kind::not_found, "there is no subsystem " + quote(nqn));
        }
        Draft draft(exports_.configuration(), reloader_.locations());
        if (!request.host) {
            draft.set_any_host(nqn, request.allowed);
        } else if (request.allowed) {
            draft.allow(nqn, *request.host);
        } else {
            draft.deny(nqn, request.host->nqn);
        }
        amend(draft, {nqn}, false, {}, done);
    };
    if (request.subsystem.path.empty()) return edit(request.subsystem.id.subsystem);
    require_volume(exports_, errands_, request.subsystem,
                   [edit](const disks::Volume& volume) { edit(volume.id().subsystem); });
}

void Editor::amend(const Draft& draft, const state::NamespaceId& id, bool force,
                   const std::optional<NewFile>& new_file, const Done& done) {
    reloader_.amend(
        draft, force, new_file, [id, file = draft.file_of(id.subsystem), done](const ReloadResult& result) {
            done({.changed = result.applied, .file = file, .id = id, .warnings = result.warnings});
        });
}

}  // namespace nvmeofd::control
