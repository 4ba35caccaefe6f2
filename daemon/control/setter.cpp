#include "daemon/control/setter.hpp"

#include "config/node.hpp"
#include "config/spelling.hpp"
#include "core/text.hpp"
#include "daemon/control/export_id.hpp"

namespace nvmeofd::control {
namespace {

using Kind = SetRequest::Kind;

std::optional<std::string> value_of(const SetRequest& request, std::string_view key) {
    for (const config::Setting& setting : request.settings) {
        if (config::folded(setting.key) == key) return setting.value;
    }
    return std::nullopt;
}

void edit_subsystem(const SetRequest& request, const config::Subsystem& subsystem, Edit& edit) {
    const config::Subsystem changed = edit.draft.set(subsystem, request.settings);
    edit.withdrawal.writes = {{.subsystem = subsystem.nqn}};
    if (changed.nqn == subsystem.nqn) edit.id = {subsystem.nqn};
    if (subsystem.allow_any_host && !changed.allow_any_host) edit.denials = {{.subsystem = changed.nqn}};
}

void edit_host(const SetRequest& request, const config::Subsystem& subsystem, Edit& edit) {
    const config::Host* host = subsystem.find_host(request.entry);
    if (!host) {
        throw Refusal(Refusal::Kind::not_found,
                      fmt::format("{} lists no host {}{}", quote(subsystem.nqn), quote(request.entry),
                                  host_hint(subsystem, request.entry)));
    }
    edit.id = {subsystem.nqn};
    edit.withdrawal.writes = {{.subsystem = subsystem.nqn, .host = host->nqn}};
    if (edit.draft.set(subsystem.nqn, *host, request.settings) != host->nqn)
        edit.denials.push_back({subsystem.nqn, host->nqn});
}

}  // namespace

Async<EditResult> Setter::set(const SetRequest& request) {
    std::optional<Edit> edit;
    std::optional<Refusal> not_found;
    try {
        edit = co_await edit_for(request);
    } catch (const Refusal& refusal) {
        if (refusal.kind() != Refusal::Kind::not_found) throw;
        not_found = refusal;
    }
    if (!edit) edit = co_await find_repeat(request);
    if (!edit) throw *not_found;

    EditResult result = co_await editor_.apply(*edit);
    if (not_found) result.warnings.emplace_back(not_found->what());
    if (request.options.dry_run) co_return result;
    if (const BackingDisk* disk = exports_.disks().find(edit->id); disk && !disk->is_online())
        result.warnings.push_back(fmt::format("{} is not served: {}", edit->id.text(), disk->problem()));
    for (const Port& port : exports_.ports()) {
        if (request.kind == Kind::listener && !port.listening())
            result.warnings.push_back(
                fmt::format("listener {}: {}", quote(port.listener.name), port.problem()));
    }
    co_return result;
}

Async<Edit> Setter::edit_for(const SetRequest& request) const {
    Edit edit{.draft = editor_.new_draft(),
              .options = request.options,
              .guard = Guard::disks_and_paths,
              .lists_changes = true};
    if (request.kind == Kind::listener) {
        edit_listener(request, edit);
    } else if (request.kind == Kind::disk) {
        const BackingDisk* disk = co_await require_disk(exports_, request.name);
        edit_disk(request, *disk, edit);
    } else {
        const config::Subsystem* subsystem = co_await require_subsystem(exports_, request.name);
        request.kind == Kind::host ? edit_host(request, *subsystem, edit)
                                   : edit_subsystem(request, *subsystem, edit);
    }
    co_return edit;
}

void Setter::edit_listener(const SetRequest& request, Edit& edit) const {
    const Port& port = require_port(exports_, request.entry);
    edit.withdrawal.writes = {{.port = port.id}};
    const Endpoint endpoint = edit.draft.set(port.listener, request.settings);
    if (endpoint != port.listener.endpoint && exports_.is_drained(port) && !request.options.force)
        throw Error(fmt::format("{} is drained, and would not be on {}; give --force for that",
                                quote(port.listener.name), endpoint.text()));
}

void Setter::edit_disk(const SetRequest& request, const BackingDisk& disk, Edit& edit) const {
    const std::string& nqn = disk.id().subsystem;
    edit.withdrawal.writes = {{.subsystem = nqn, .nsid = disk.id().nsid}};
    edit.id = {nqn, edit.draft.set(nqn, disk.wanted(), request.settings)};
    if (edit.id == disk.id()) return;
    if (auto warning = reuse_warning(exports_.state(), edit.id, location_of(disk.wanted())))
        edit.warnings.push_back(*warning);
}

Async<std::optional<Edit>> Setter::find_repeat(SetRequest request) const {
    const std::optional<std::string> nqn = value_of(request, "nqn");
    if (request.kind == Kind::host) request.entry = nqn.value_or("");
    if (request.kind == Kind::subsystem) request.name = {.id = {nqn.value_or("")}};
    if (request.kind == Kind::disk) {
        if (!request.name.path.empty()) request.name.path = value_of(request, "path").value_or("");
        request.name.id.nsid = config::whole_number(value_of(request, "nsid").value_or("")).value_or(0);
    }
    if (request.kind == Kind::listener &&
        (value_of(request, "name") || value_of(request, "address") || value_of(request, "port"))) {
        for (const Port& port : exports_.ports()) {
            config::Listener listener = port.listener;
            if (config::apply_settings(listener, request.settings).empty() && listener == port.listener)
                request.entry = listener.name;
        }
    }
    try {
        Edit edit = co_await edit_for(request);
        edit.withdrawal.writes.assign(1, {});  // the writes that are withdrawn have the old name
        if (edit.draft.edits().empty()) co_return edit;
    } catch (const Refusal&) {
        // The caller reports the name that it was given.
    }
    co_return std::nullopt;
}

}  // namespace nvmeofd::control
