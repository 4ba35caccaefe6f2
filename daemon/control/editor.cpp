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
    const ReloadResult reloaded = co_await reloader_.amend(edit.draft, edit.force, edit.prepare);

    EditResult result{.changed = reloaded.applied,
                      .file = edit.draft.file_of(nqn),
                      .id = edit.id,
                      .effects = describe_effects(before, exports_.config(), nqn, connected),
                      .warnings = edit.warnings,
                      .withdrawal = edit.withdrawal};
    std::ranges::copy(reloaded.warnings, std::back_inserter(result.warnings));
    std::ranges::move(outdated_keys(exports_, nqn), std::back_inserter(result.warnings));
    co_return result;
}

Async<EditResult> Editor::remove_export(const NamespaceName& name, bool force) {
    const BackingDisk* disk = co_await find_disk(exports_, name);
    if (!disk) co_return co_await find_closing(name);

    const NamespaceId id = disk->id();
    Edit edit{.draft = new_draft(), .id = id, .force = force, .withdrawal = {.closing = id}};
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

Async<EditResult> Editor::set_access(const AccessRequest& request) {
    std::string nqn = request.subsystem.id.subsystem;
    if (!request.subsystem.path.empty()) {
        const BackingDisk* disk = co_await require_disk(exports_, request.subsystem);
        nqn = disk->id().subsystem;
    }
    const Edit edit = access_edit(request, nqn);
    co_return co_await apply(edit);
}

Edit Editor::access_edit(const AccessRequest& request, const std::string& nqn) const {
    const config::Subsystem* subsystem = exports_.config().find_subsystem(nqn);
    if (!subsystem) {
        throw Refusal(Refusal::Kind::not_found,
                      "there is no subsystem " + quote(nqn) + subsystem_hint(exports_, nqn));
    }
    Edit edit{.draft = new_draft(), .id = {nqn}};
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
        if (is_masked_everywhere(*subsystem, host)) {
            edit.warnings.push_back(quote(host) +
                                    R"( sees no namespace, as the "hosts" of each leave it out)");
        }
        return edit;
    }
    edit.draft.deny(nqn, host);
    const auto listed = config::collect<std::string_view>(subsystem->hosts, &config::Host::nqn);
    const std::string hint = spelling_hint(host, listed);
    if (!hint.empty()) edit.warnings.push_back(fmt::format("no host {} is listed{}", quote(host), hint));
    return edit;
}

}  // namespace nvmeofd::control
