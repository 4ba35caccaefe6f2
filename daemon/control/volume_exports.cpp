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

Async<EditResult> VolumeExports::serve(const ServeRequest& request) {
    const std::string& nqn = request.subsystem;
    if (find(nqn)) co_return EditResult{};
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
    Edit edit{.draft = editor_.new_draft(), .id = {nqn, wanted.nsid}};
    // The serial comes from the UUID, so that hosts see the same one if the drop-in has to be made again.
    edit.draft.declare_subsystem(nqn, state::short_digest(uuid_text(request.uuid)), volume);
    edit.draft.put_namespace(nqn, wanted);
    edit.draft.serve_by_default(nqn, {.address = "0.0.0.0"});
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

Async<EditResult> VolumeExports::unserve(const std::string& subsystem, ChangeOptions options) {
    const NamespaceId id{subsystem, config::volume_nsid};
    // A host that was detached a moment ago may still have a controller.
    options.force = true;
    Edit edit{.draft = editor_.new_draft(), .id = id, .options = options, .withdrawal = {.closing = id}};
    if (const config::Subsystem* const served = find(subsystem)) {
        if (!served->hosts.empty()) {
            const auto describe = [](const config::Host& host) { return "attached to " + quote(host.nqn); };
            throw Refusal(Refusal::Kind::in_use, served->volume + " is attached; detach it first",
                          config::collect<std::string>(served->hosts, describe));
        }
        edit.draft.remove_namespace(id);
    }
    const EditResult result = co_await editor_.apply(edit);
    if (options.dry_run) co_return result;

    // Its NQN is never used again, and each entry would slow every later save.
    exports_.store().current().forget(id);
    exports_.store().save();
    co_await backups_.forget_denials(subsystem);
    co_return result;
}

Async<EditResult> VolumeExports::attach(const std::string& subsystem, const config::Host& host,
                                        bool read_only, ChangeOptions options) {
    const config::Subsystem* const served = find(subsystem);
    if (!served) throw Refusal(Refusal::Kind::not_found, "the volume is not served");
    auto hosts = attached_hosts(*served, [&](const std::string& nqn) { return nqn != host.nqn; });
    hosts.push_back({host.nqn, read_only});
    const size_t listed = served->hosts.size() + !served->find_host(host.nqn);

    // It waits for the writes of hosts that were detached earlier, in case their detach gave up on them.
    Edit edit{.draft = editor_.new_draft(),
              .id = {subsystem},
              .options = options,
              .withdrawal = {.writes = {{.subsystem = subsystem}}}};
    edit.draft.allow(subsystem, host);
    edit.draft.put_namespace(subsystem, masked_to(served->namespaces.front(), std::move(hosts), listed));
    co_return co_await editor_.apply(edit);
}

Async<EditResult> VolumeExports::detach(const std::string& subsystem, const std::optional<std::string>& host,
                                        ChangeOptions options) {
    Edit edit{.draft = editor_.new_draft(),
              .id = {subsystem},
              .options = options,
              .withdrawal = {.writes = {{.subsystem = subsystem, .host = host}}}};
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
