#include "daemon/control/editor.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "daemon/control/effects.hpp"
#include "daemon/control/health.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

bool is_masked_everywhere(const config::Subsystem& subsystem, const std::string& host) {
    return !subsystem.namespaces.empty() &&
           std::ranges::all_of(subsystem.namespaces, [&](const config::Namespace& wanted) {
               return wanted.access(host) == config::Access::none;
           });
}

}  // namespace

Async<EditResult> Editor::apply(const Edit& edit) {
    const std::string& nqn = edit.id.subsystem;
    std::set<std::string> connected;
    for (const target::ControllerInfo& controller : exports_.data_plane().controllers(nqn))
        connected.insert(controller.host.nqn);
    const config::Config before = exports_.configuration().files.merge(nqn).config;
    const std::vector<FileEdit> edits = edit.draft.edits();
    const ReloadResult reloaded =
        co_await reloader_.amend(edit.draft, edit.options, edit.guard, edit.prepare);

    EditResult result{{.changed = !edits.empty(), .warnings = edit.warnings, .withdrawal = edit.withdrawal},
                      nqn.empty() && !edits.empty() ? edits.front().file : edit.draft.file_of(nqn),
                      edit.id};
    if (edit.lists_changes || edit.options.dry_run)
        result.effects = config::collect<std::string>(reloaded.changes, &PlannedChange::text);
    if (!nqn.empty()) {
        const config::Config& after = reloaded.planned ? *reloaded.planned : exports_.config();
        std::ranges::move(describe_effects(before, after, nqn, connected),
                          std::back_inserter(result.effects));
    }
    if (edit.guard == Guard::disks_and_paths)
        std::ranges::copy(reloaded.withdrawal.writes, std::back_inserter(result.withdrawal.writes));
    std::ranges::copy(reloaded.warnings, std::back_inserter(result.warnings));
    std::ranges::move(outdated_keys(exports_, nqn), std::back_inserter(result.warnings));
    if (edit.denials.empty() || edit.options.dry_run) co_return result;

    // Afterwards, so that a state directory that hangs cannot delay the denial.
    const std::string problem = co_await backups_.log_denials(edit.denials);
    if (!problem.empty()) result.warnings.push_back("restoring an older backup would undo this: " + problem);
    co_return result;
}

Async<EditResult> Editor::remove_export(const NamespaceName& name, ChangeOptions options) {
    const BackingDisk* disk = co_await find_disk(exports_, name);
    if (!disk) co_return co_await find_closing(name);

    const NamespaceId id = disk->id();
    if (const std::string& volume = exports_.config().find_subsystem(id.subsystem)->volume; !volume.empty()) {
        throw Refusal(
            Refusal::Kind::not_ours,
            fmt::format("that is the volume {}; use `nvmeofctl volume detach` or `delete`", volume));
    }
    Edit edit{.draft = new_draft(), .id = id, .options = options, .withdrawal = {.closing = id}};
    edit.draft.remove_namespace(id);
    EditResult result = co_await apply(edit);
    if (const KnownDisk* known = exports_.state().find(id); known && known->flush_failed)
        result.warnings.emplace_back(
            "a flush has failed, so the disk may lack writes that were acknowledged");
    co_return result;
}

/// For a disk that is not exported. It may still be open from an earlier export.
Async<EditResult> Editor::find_closing(const NamespaceName& name) {
    EditResult result;
    if (name.path.empty()) {
        result.withdrawal.closing = name.id;
        const std::string hint = subsystem_hint(exports_, name.id.subsystem);
        if (!hint.empty()) result.warnings = {"there is no subsystem " + quote(name.id.subsystem) + hint};
        co_return result;
    }
    const auto look = [path = name.path] { return disks::place_of(path); };
    const std::string place = co_await ask_disk(exports_.services(), name.path, look);
    for (const BackingDisk* disk : exports_.disks().closing()) {
        if (location_of(disk->wanted()) == name.path || (!place.empty() && disk->place() == place))
            result.withdrawal.closing = disk->id();
    }
    co_return result;
}

Async<EditResult> Editor::remove_listener(const std::string& name, ChangeOptions options) {
    Edit edit{
        .draft = new_draft(), .options = options, .guard = Guard::disks_and_paths, .lists_changes = true};
    if (ports_named(exports_, name).empty()) {
        edit.warnings.push_back(fmt::format("{} names no listener{}", quote(name), listeners_hint(exports_)));
        edit.withdrawal.writes.emplace_back();  // a repeat cannot name the port any more
    } else {
        edit.draft.remove_listener(require_port(exports_, name).listener);
    }
    co_return co_await apply(edit);
}

Async<EditResult> Editor::set_access(const AccessRequest& request) {
    const config::Subsystem* subsystem = co_await require_subsystem(exports_, request.subsystem);
    const Edit edit = access_edit(request, *subsystem);
    co_return co_await apply(edit);
}

Async<EditResult> Editor::set_access_everywhere(const AccessRequest& request) {
    const std::string& host = request.host->nqn;
    Edit edit{.draft = new_draft(), .options = request.options, .lists_changes = true};
    edit.draft.set_denied_everywhere(host, !request.allowed);
    if (request.allowed) co_return co_await apply(edit);

    edit.withdrawal.writes = {{.host = host}};
    edit.denials = {{.host = host}};
    std::vector<std::string_view> listed;
    for (const config::Subsystem& subsystem : exports_.config().subsystems) {
        for (const config::Host& each : subsystem.hosts) listed.push_back(each.nqn);
    }
    if (!config::contains(listed, host))
        edit.warnings.push_back(
            fmt::format("no subsystem lists {}{}", quote(host), spelling_hint(host, listed)));
    co_return co_await apply(edit);
}

Edit Editor::access_edit(const AccessRequest& request, const config::Subsystem& subsystem) const {
    const std::string& nqn = subsystem.nqn;
    Edit edit{.draft = new_draft(), .id = {nqn}, .options = request.options};
    if (!request.allowed) edit.denials.push_back({nqn, request.host ? request.host->nqn : ""});
    // A host's first key disconnects it.
    if (!request.allowed || (request.host && request.host->has_key())) {
        edit.withdrawal.writes = {{.subsystem = nqn}};
        if (request.host) edit.withdrawal.writes[0].host = request.host->nqn;
    }
    if (!request.host) {
        edit.draft.set_any_host(nqn, request.allowed);
        return edit;
    }
    const std::string& host = request.host->nqn;
    if (request.allowed) {
        edit.draft.allow(nqn, *request.host);
        if (is_masked_everywhere(subsystem, host)) {
            edit.warnings.push_back(quote(host) +
                                    R"( sees no namespace, as the "hosts" of each leave it out)");
        }
        return edit;
    }
    edit.draft.deny(nqn, host);
    const std::string hint = host_hint(subsystem, host);
    if (!hint.empty()) edit.warnings.push_back(fmt::format("no host {} is listed{}", quote(host), hint));
    return edit;
}

}  // namespace nvmeofd::control
