#include "daemon/control/volume_exports.hpp"

#include "core/text.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

/// The hosts of the volume that `keep` accepts, each with its present access.
template <class Keep>
std::vector<config::NamespaceHost> attached_hosts(const config::Subsystem& subsystem, Keep keep) {
    std::vector<config::NamespaceHost> hosts;
    for (const config::Host& host : subsystem.hosts) {
        const config::Access access = subsystem.namespaces.front().access(host.nqn);
        if (keep(host.nqn) && access != config::Access::none)
            hosts.push_back({host.nqn, access == config::Access::read_only});
    }
    return hosts;
}

/// A mask is needed only while it limits one of the `listed` hosts.
config::Namespace masked_to(config::Namespace wanted, std::vector<config::NamespaceHost> hosts,
                            size_t listed) {
    std::ranges::sort(hosts, {}, &config::NamespaceHost::nqn);
    const bool limits =
        hosts.size() != listed || std::ranges::any_of(hosts, &config::NamespaceHost::read_only);
    wanted.hosts = limits ? std::optional(std::move(hosts)) : std::nullopt;
    return wanted;
}

}  // namespace

const config::Subsystem* VolumeExports::find(const std::string& subsystem) const {
    const config::Subsystem* const found = exports_.config().find_subsystem(subsystem);
    if (found && found->volume.empty()) throw Error(quote(subsystem) + " is not the subsystem of a volume");
    return found;
}

Edit VolumeExports::new_edit(const std::string& subsystem, bool dry_run) const {
    return {.draft = editor_.new_draft(),
            .id = {subsystem},
            .options = {.dry_run = dry_run, .checks_other_files = false}};
}

Async<EditResult> VolumeExports::serve(const ServeRequest& request) {
    const std::string& nqn = request.subsystem;
    const Endpoint wildcard{.address = "0.0.0.0"};
    Edit edit = new_edit(nqn, false);
    if (const config::Subsystem* const served = find(nqn)) {
        if (!served->listeners) edit.draft.serve_by_default(nqn, wildcard);
        co_return co_await editor_.apply(edit);
    }
    const config::Config& config = exports_.config();
    const std::string volume = request.volume.text();
    const config::Pool* const pool = config.find_pool(request.volume.pool);
    if (!pool) throw Refusal(Refusal::Kind::not_found, "there is no pool " + quote(request.volume.pool));
    if (const auto* const other = config::find_by(config.subsystems, &config::Subsystem::volume, volume)) {
        throw Error(
            fmt::format("{} serves another volume called {}, whose record is lost; restore a backup, or "
                        "delete that drop-in and reload",
                        other->origin.text(), volume));
    }
    if (!exports_.store().problem().empty()) throw Error(exports_.store().problem());

    config::Namespace wanted = pool->namespace_of(request.disk);
    wanted.uuid = request.uuid;
    wanted.nguid = request.uuid;  // for hosts that do not read UUIDs
    wanted.block_size = request.block_size;
    // The serial comes from the UUID, so that hosts see the same one if the drop-in has to be made again.
    edit.draft.declare_subsystem(nqn, state::short_digest(uuid_text(request.uuid)), volume);
    edit.draft.put_namespace(nqn, wanted);
    edit.draft.serve_by_default(nqn, wildcard);
    co_return co_await editor_.apply(edit);
}

Async<> VolumeExports::await_online(const std::string& subsystem, uint64_t size) {
    const NamespaceId id{subsystem, config::volume_nsid};
    BackingDisk* const first = exports_.disks().find(id);
    if (first && first->is_online() && first->listed()->size < size) first->check();

    std::string problem;
    const auto is_decided = [&] {
        const BackingDisk* const disk = exports_.disks().find(id);
        if (disk && disk->is_online()) {
            problem = disk->listed()->size < size ? "its disk is smaller than " + format_bytes(size) : "";
            return problem.empty();
        }
        problem = disk ? disk->problem() : "it has been removed";
        if (problem.empty()) problem = "it is being opened";
        return !disk || (disk->condition() != disks::Condition::waiting && !disk->unsettled_since());
    };
    co_await poll_until(is_decided, answer_timeout);
    if (!problem.empty()) throw Error("the volume is not served: " + problem);
    co_await exports_.publish_and_wait();
}

Async<EditResult> VolumeExports::unserve(const std::string& subsystem, bool dry_run) {
    const NamespaceId id{subsystem, config::volume_nsid};
    Edit edit = new_edit(subsystem, dry_run);
    edit.options.force = true;  // a host that was detached a moment ago may still have a controller
    edit.withdrawal.closing = id;
    if (const config::Subsystem* const served = find(subsystem)) {
        if (!served->hosts.empty()) {
            const auto describe = [](const config::Host& host) { return "attached to " + quote(host.nqn); };
            throw Refusal(Refusal::Kind::in_use, served->volume + " is attached; detach it first",
                          config::collect<std::string>(served->hosts, describe));
        }
        if (exports_.state().disabled.contains(id))
            throw Refusal(
                Refusal::Kind::in_use,
                served->volume + " is disabled, so another server may be using it; enable it first");
        edit.draft.remove_namespace(id);
    }
    co_return co_await editor_.apply(edit);
}

/// Each entry that stayed would slow every later save.
Async<EditResult> VolumeExports::forget(const std::string& subsystem) {
    if (find(subsystem)) throw Error(quote(subsystem) + " is still served");
    exports_.store().current().forget({subsystem, config::volume_nsid});
    exports_.store().save();
    co_await backups_.forget_denials(subsystem);
    co_return EditResult{};
}

Async<EditResult> VolumeExports::attach(const AttachRequest& request) {
    const std::string& subsystem = request.subsystem;
    const config::Host& host = request.host;
    const config::Subsystem* const served = find(subsystem);
    const BackingDisk* const disk = exports_.disks().find({subsystem, config::volume_nsid});
    if (!served || !disk) throw Refusal(Refusal::Kind::unreachable, "the volume is not served");
    // It does not wait for the disk, so that it can never take effect after a later detach.
    if (!disk->is_online())
        throw Refusal(Refusal::Kind::unreachable,
                      fmt::format("the volume is not online, but {}", name_of(disk->condition())));
    const auto is_known = [&](const config::Host& listed) {
        return config::contains(request.known_hosts, listed.nqn);
    };
    if (!std::ranges::all_of(served->hosts, is_known))
        throw Refusal(Refusal::Kind::busy, "another host has just been attached");

    Edit edit = new_edit(subsystem, request.dry_run);
    // It waits for the writes of hosts that were detached earlier, in case their detach gave up on them.
    edit.withdrawal.writes.push_back({.subsystem = subsystem});
    try {
        edit.draft.allow(subsystem, host);
    } catch (const Error& error) {
        if (dynamic_cast<const Refusal*>(&error)) throw;
        throw Refusal(Refusal::Kind::invalid_config, error.what());  // so that a remote client is told why
    }
    auto hosts = attached_hosts(*served, [&](const std::string& nqn) { return nqn != host.nqn; });
    hosts.push_back({host.nqn, request.read_only});
    const size_t listed = served->hosts.size() + !served->find_host(host.nqn);
    edit.draft.put_namespace(subsystem, masked_to(served->namespaces.front(), std::move(hosts), listed));
    co_return co_await editor_.apply(edit);
}

Async<> VolumeExports::await_sole_use(const std::string& subsystem) {
    const auto is_free = [&] {
        const BackingDisk* const disk = exports_.disks().find({subsystem, config::volume_nsid});
        return !disk || !disk->is_held_elsewhere();
    };
    if (co_await poll_until(is_free, answer_timeout)) co_return;
    throw Refusal(
        Refusal::Kind::in_flight,
        "the host is detached, but another process holds the disk, and writes from before a restart "
        "may yet land; repeat the command to go on waiting");
}

Async<EditResult> VolumeExports::detach(const std::string& subsystem, const std::optional<std::string>& host,
                                        bool dry_run) {
    Edit edit = new_edit(subsystem, dry_run);
    // Of every detached host, as a caller that repeats this may no longer know which one it was.
    edit.withdrawal.writes.push_back({.subsystem = subsystem});
    if (const config::Subsystem* const served = find(subsystem)) {
        const auto stays = [&](const std::string& nqn) { return host && nqn != *host; };
        for (const config::Host& listed : served->hosts) {
            if (stays(listed.nqn)) continue;
            edit.draft.deny(subsystem, listed.nqn);
            edit.denials.push_back({subsystem, listed.nqn});
        }
        if (!edit.denials.empty()) {
            edit.draft.put_namespace(subsystem,
                                     masked_to(served->namespaces.front(), attached_hosts(*served, stays),
                                               served->hosts.size() - edit.denials.size()));
        }
    }
    co_return co_await editor_.apply(edit);
}

}  // namespace nvmeofd::control
