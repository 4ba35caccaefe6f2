// `adopt --all` and `enable --all`, with which a standby takes over. A disk that they have to leave does not
// hold up the others.

#include "core/text.hpp"
#include "daemon/control/maintenance.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

/// An RBD image has its identity with it.
bool may_have_moved(const Exports& exports, const BackingDisk& disk) {
    const config::Namespace& wanted = disk.wanted();
    return !disk.is_online() && state::keeps_data(wanted.type) && wanted.type != config::NamespaceType::rbd &&
           !state::accepts_another_disk(wanted, exports.state().find(disk.id()));
}

/// A disk that hosts have known as another namespace is no copy.
void check_has_no_owner(const Exports& exports, const KnownDisk& expected,
                        const storage::Fingerprint& found) {
    for (const auto& [id, known] : exports.state().disks) {
        if (exports.disks().find(id) && state::is_entry_of(known, found))
            throw Error(fmt::format("{} leads to the disk of {}", printable(expected.location), id.text()));
    }
    exports.state().for_each_disk([&](const KnownDisk& known) {
        if (known.identity != expected.identity && state::is_entry_of(known, found))
            throw Error(printable(expected.location) + " has been served here under another identity");
    });
}

}  // namespace

Async<Outcome> Maintenance::enable_all(bool dry_run) {
    Outcome outcome;
    std::vector<NamespaceId> ids;
    for (const auto& [id, disk] : exports_.disks().all()) {
        if (!exports_.state().disabled.contains(id)) continue;
        if (const KnownDisk* known = exports_.state().find(id); known && known->flush_failed) {
            outcome.problems.push_back(
                fmt::format("{} stays disabled: {}", id.text(), disks::flush_failure_advice));
            continue;
        }
        ids.push_back(id);
        outcome.effects.push_back("enable " + id.text());
    }
    outcome.changed = !ids.empty();
    if (dry_run) co_return outcome;
    if (outcome.changed) {
        for (const NamespaceId& id : ids) exports_.store().current().disabled.erase(id);
        const auto undo = [&](state::State& state) { state.disabled.insert(ids.begin(), ids.end()); };
        co_await save(undo);
        for (const NamespaceId& id : ids) log::info("{} is enabled", id.text());
    }
    // A repeat fails for as long as a disk is not served.
    for (const auto& [id, disk] : exports_.disks().all()) {
        if (!disk->is_online() && disk->condition() != disks::Condition::disabled) ids.push_back(id);
    }
    co_await reopen_all(ids, outcome);
    co_return outcome;
}

Async<Outcome> Maintenance::adopt_all(ChangeOptions options) {
    Outcome outcome;
    std::map<NamespaceId, KnownDisk> entries = co_await find_moved(outcome.problems);
    outcome.changed = !entries.empty();
    std::vector<NamespaceId> ids;
    for (const auto& [id, entry] : entries) {
        ids.push_back(id);
        outcome.effects.push_back(fmt::format("{}: {} is {}, in place of {}", id.text(),
                                              printable(entry.location), entry.description,
                                              exports_.state().find(id)->description));
    }
    if (outcome.changed && !options.force) {
        std::ranges::copy(outcome.problems, std::back_inserter(outcome.effects));
        throw Refusal(Refusal::Kind::in_use,
                      "hosts would take these disks for the ones that they know; if each holds the same "
                      "data, use --force",
                      std::move(outcome.effects));
    }
    if (!outcome.changed || options.dry_run) co_return outcome;

    const auto exchange = [&](state::State& state) {
        for (auto& [id, entry] : entries) std::swap(state.disks[id], entry);
    };
    exchange(exports_.store().current());
    co_await save(exchange);
    for (const std::string& effect : outcome.effects) log::info("adopted: {}", effect);
    co_await reopen_all(ids, outcome);
    co_return outcome;
}

Async<std::map<NamespaceId, KnownDisk>> Maintenance::find_moved(std::vector<std::string>& problems) {
    std::vector<NamespaceId> candidates;
    for (const auto& [id, disk] : exports_.disks().all()) {
        if (may_have_moved(exports_, *disk)) candidates.push_back(id);
    }
    std::map<NamespaceId, KnownDisk> entries;
    for (const NamespaceId& id : candidates) {
        try {
            const Found found = co_await find_replacement(disk_of(id));
            const BackingDisk& disk = disk_of(id);
            const KnownDisk* known = exports_.state().find(id);
            if (state::is_same_disk(disk.wanted(), known, found.fingerprint)) continue;
            check_has_no_owner(exports_, *known, found.fingerprint);
            KnownDisk entry = with_old_identity(disk, found, false);
            entry.flush_failed = known->flush_failed;  // a copy lacks the same writes
            entries[id] = std::move(entry);
        } catch (const Error& error) {
            problems.push_back(
                fmt::format("{} is left to `nvmeofctl adopt DISK`: {}", id.text(), error.what()));
        }
    }
    co_return entries;
}

Async<> Maintenance::reopen_all(const std::vector<NamespaceId>& ids, Outcome& outcome) {
    for (const NamespaceId& id : ids) disk_of(id).restart();
    co_await exports_.settle();
    for (const NamespaceId& id : ids) {
        const BackingDisk& disk = disk_of(id);
        if (!disk.is_online() && disk.condition() != disks::Condition::disabled)
            outcome.problems.push_back(fmt::format("{} is not served: {}", id.text(), disk.problem()));
    }
}

}  // namespace nvmeofd::control
