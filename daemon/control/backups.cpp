#include "daemon/control/backups.hpp"

#include "core/text.hpp"
#include "daemon/backup/formats.hpp"
#include "daemon/control/health.hpp"
#include "daemon/control/losses.hpp"

namespace nvmeofd::control {
namespace {

/// A denial is in force by the time that it is logged, and its command should answer soon.
constexpr Duration denial_log_timeout = std::chrono::seconds(2);

/// Each of thousands of records is synced by itself.
constexpr Duration restore_timeout = std::chrono::seconds(120);

}  // namespace

struct Backups::Restoration {
    backup::RestoredFiles files;
    Configuration configuration;
    backup::RestoredState state;
};

const state::Directory& Backups::directory() const {
    if (!exports_.store().directory()) throw Error(exports_.store().problem());
    return *exports_.store().directory();
}

Async<std::string> Backups::make() {
    const Configuration& in_force = exports_.configuration();
    const auto encode = [&directory = directory(), files = in_force.files, key_files = in_force.key_files(),
                         state = exports_.state()] {
        return backup::encode(backup::make_backup(
            directory, backup::SavedConfiguration::of(files.sources(), key_files), state));
    };
    co_return co_await ask_disk(exports_.services(), directory().path().native(), encode);
}

Async<Backups::Restoration> Backups::read(const std::string& file) {
    const auto plan = [file, &directory = directory(), locations = reloader_.locations(),
                       present = backup::Present{exports_.config()}] {
        const backup::Backup saved = backup::read_backup(file);
        backup::RestoredFiles files = backup::plan_files(saved, locations.file, present, directory);
        Configuration configuration = configuration_of(files.configuration, locations);
        backup::RestoredState state(saved, configuration.config, directory);
        return Restoration{std::move(files), std::move(configuration), std::move(state)};
    };
    co_return co_await ask_disk(exports_.services(), file, plan);
}

Async<Outcome> Backups::restore(const std::string& file, ChangeOptions options) {
    const Restoration restoration = co_await read(file);
    const config::Config& next = restoration.configuration.config;
    const DiskProbe probe = co_await probe_disks(exports_, next);
    Plan plan = make_plan(exports_, exports_.config(), restoration.configuration, probe);
    // The merged state decides whether a namespace has another disk.
    std::erase_if(plan.commit.removed, [&](const NamespaceId& id) { return restoration.state.restores(id); });
    plan.commit.changes_all = true;

    const state::State before = exports_.state();
    state::State merged = before;
    restoration.state.merge_into(merged);
    check_identities(merged, next);
    const Ids affected = restoration.state.affected(before, merged);
    if (!options.force) {
        plan.refuse_if_in_use();
        refuse_losses(exports_, exports_.config(), restoration.configuration);
        refuse_if_in_use(affected);
    }

    Outcome outcome{.changed = !plan.changes.empty() || !restoration.files.writes.empty() ||
                               merged != before || !affected.empty(),
                    .effects = config::collect<std::string>(plan.changes, &PlannedChange::text),
                    .warnings = restoration.files.notes};
    std::ranges::move(restoration.state.effects(before, merged), std::back_inserter(outcome.effects));
    std::ranges::move(restoration.files.effects(), std::back_inserter(outcome.effects));
    std::ranges::move(restoration.state.notes(merged), std::back_inserter(outcome.warnings));
    if (options.dry_run) co_return outcome;

    changes_.on_failure([this, before, affected] { return put_back(before, affected); });
    co_await close(affected);
    co_await store_state(restoration);
    co_await close(affected);  // again, so that hosts see them with their restored identities
    const ReloadResult reloaded = co_await reloader_.replace(restoration.files.writes, plan);
    ++restores_;
    log::info("restored {}", printable(file));

    Ids enabled = affected;
    std::erase_if(enabled, [&](const NamespaceId& id) { return merged.disabled.contains(id); });
    co_await reopen(enabled);
    std::ranges::move(export_problems(exports_), std::back_inserter(outcome.warnings));
    outcome.withdrawal = reloaded.withdrawal;
    co_return outcome;
}

void Backups::refuse_if_in_use(const Ids& ids) const {
    std::vector<std::string> details;
    for (const NamespaceId& id : ids) {
        const BackingDisk* disk = exports_.disks().find(id);
        if (!disk || !disk->is_online()) continue;
        const std::set<std::string> hosts = hosts_using(exports_, *disk);
        if (!hosts.empty())
            details.push_back(fmt::format("{} is in use by {}", id.text(), quote_each(hosts)));
    }
    if (details.empty()) return;
    throw Refusal(Refusal::Kind::in_use,
                  "the backup would disable disks that are in use, or change their identities or "
                  "reservations; disconnect their hosts first, or use --force",
                  std::move(details));
}

/// An open disk would write to its entry and its record.
Async<> Backups::close(const Ids& ids) {
    for (const NamespaceId& id : ids) {
        exports_.store().current().disabled.insert(id);
        if (BackingDisk* disk = exports_.disks().find(id)) disk->restart();
    }
    exports_.publish();
    const auto are_closed = [&] {
        return std::ranges::all_of(ids, [&](const NamespaceId& id) {
            const BackingDisk* disk = exports_.disks().find(id);
            return !disk || disk->idle();
        });
    };
    if (!co_await poll_until(are_closed, answer_timeout))
        throw Error("a disk has not closed in time; see `nvmeofctl top` for a hung one");
}

Async<> Backups::store_state(const Restoration& restoration) {
    restoration.state.merge_into(exports_.store().current());
    const std::string problem = co_await exports_.save_state();
    if (!problem.empty()) throw Error(problem);
    const auto write = [&directory = directory(), state = restoration.state,
                        denials = restoration.files.denials] {
        state.write_records();
        backup::merge_denials(directory, denials);
    };
    co_await write_in_time(restore_timeout, write);
}

/// If the state cannot be saved, it is retried, and export_problems() says so.
Async<> Backups::reopen(const Ids& ids) {
    for (const NamespaceId& id : ids) {
        exports_.store().current().disabled.erase(id);
        if (BackingDisk* disk = exports_.disks().find(id)) disk->restart();
    }
    co_await exports_.save_state();
    co_await exports_.settle();
}

/// Records that have been written stay, as they are newer than any that they replaced.
Async<> Backups::put_back(const state::State& before, const Ids& ids) {
    if (write_ && !write_->has_ended())
        throw Error("disks stay disabled, as their records are still being written");
    state::State& state = exports_.store().current();
    Ids enabled;
    for (const NamespaceId& id : ids) {
        const KnownDisk* const now = state.find(id);
        std::optional<KnownDisk> old = before.find(id) ? std::optional(*before.find(id)) : std::nullopt;
        if (old && now && old->fingerprint == now->fingerprint) old->flush_failed |= now->flush_failed;
        state.disks.erase(id);
        state.former.erase(id);
        if (old) state.disks[id] = *old;
        if (before.former.contains(id)) state.former[id] = before.former.at(id);
        if (!before.disabled.contains(id)) enabled.insert(id);
    }
    state.serials = before.serials;
    state.vacated = before.vacated;
    co_await reopen(enabled);
}

Async<std::string> Backups::log_denials(const std::vector<backup::Denial>& made) {
    return edit_denials([made](const state::Directory& folder) { backup::log_denials(folder, made); });
}

Async<std::string> Backups::forget_denials(const std::string& subsystem) {
    return edit_denials(
        [subsystem](const state::Directory& folder) { backup::forget_denials(folder, subsystem); });
}

Async<std::string> Backups::edit_denials(std::function<void(const state::Directory&)> edit) {
    try {
        const auto write = [&directory = directory(), edit] { edit(directory); };
        co_await write_in_time(denial_log_timeout, write);
    } catch (const Error& error) {
        co_return error.what();
    }
    co_return "";
}

Async<> Backups::write_in_time(Duration timeout, std::function<void()> write) {
    const std::string hung = printable(directory().path().native()) +
                             " does not answer; check that its filesystem is not frozen or hung";
    if (write_ && !write_->has_ended()) throw Error(hung);
    write_.emplace(exports_.services(), [write] { return write(), true; });
    if (!co_await write_->wait(timeout)) throw Error(hung);
    co_await write_->result();
}

}  // namespace nvmeofd::control
