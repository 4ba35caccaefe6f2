#include "daemon/backup/restore_state.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "daemon/state/identity.hpp"

namespace nvmeofd::backup {
namespace {

using state::KnownDisk;
using state::NamespaceId;

struct Entry {
    NamespaceId id;
    const KnownDisk* disk = nullptr;
};

/// By record_name(). A present disk counts before a former one.
std::map<std::string, Entry> entries_by_identity(const state::State& state) {
    std::map<std::string, Entry> entries;
    for (const auto& [id, disk] : state.disks)
        entries.try_emplace(record_name(disk.identity), Entry{id, &disk});
    for (const auto& [id, disks] : state.former) {
        for (const KnownDisk& disk : disks) entries.try_emplace(record_name(disk.identity), Entry{id, &disk});
    }
    return entries;
}

}  // namespace

RestoredState::RestoredState(const Backup& backup, const config::Config& config,
                             const state::Directory& directory)
    : directory_(directory),
      same_server_(backup.server == server_of(directory)),
      saved_(backup.state),
      records_(backup.records) {
    state::for_each_namespace(config, [&](const NamespaceId& id, const config::Namespace& wanted) {
        wanted_[id] = wanted;
        const KnownDisk* disk = saved_.find(id);
        if (disk && needs_record(disk->identity)) new_records_.insert(record_name(disk->identity));
    });
}

/// What the backup's own server has is never older. Between servers, Acquire and Release leave the generation
/// as it is, so the time of the last change decides between equal ones.
bool RestoredState::needs_record(const target::Identity& identity) const {
    const auto saved = records_.find(record_name(identity));
    if (saved == records_.end()) return false;
    std::optional<DatedRecord> present;
    try {
        present = load_dated_record(directory_, identity);
    } catch (const Error& error) {
        if (error.code() != EBADMSG) throw;
    }
    const auto age = [](const DatedRecord& dated) {
        return std::pair(dated.record.reservations.generation, dated.written);
    };
    return !present || (!same_server_ && age(saved->second) > age(*present));
}

/// `same` is this server's entry with the identity that the backup has for `id`. Nothing leaves `id` as it
/// is.
std::optional<KnownDisk> RestoredState::merged_disk(const state::State& present, const NamespaceId& id,
                                                    const KnownDisk* same) const {
    const KnownDisk& saved = *saved_.find(id);
    const KnownDisk* const here = present.find(id);
    // Its disk has been replaced since, and nothing in the configuration asks for the old one.
    if (same_server_ && !same && here && !here->retired && here->location == saved.location &&
        here->fingerprint != saved.fingerprint && !state::configured_identity(wanted_.at(id)))
        return std::nullopt;

    // This server's entry knows of a later `adopt`. With the backup's location, the disk is awaited there,
    // and no other is taken for a new namespace.
    KnownDisk disk = same ? *same : saved;
    disk.location = saved.location;
    disk.retired = saved.retired;
    disk.has_record |= records_.contains(record_name(saved.identity));
    if (!same_server_) {
        disk.size = std::max(disk.size, saved.size);
        disk.flush_failed |= saved.flush_failed;
    }
    if (!same) disk.flush_failed |= state::has_failed_flush(present, {saved.fingerprint});
    return disk;
}

void RestoredState::merge_into(state::State& state) const {
    const state::State present = state;
    const std::map<std::string, Entry> known = entries_by_identity(present);
    std::set<std::string> served;  // fingerprints
    for (const auto& [id, disk] : present.disks) {
        if (!disk.retired) served.insert(disk.fingerprint);
    }
    std::map<NamespaceId, KnownDisk> merged;
    for (const auto& [id, saved] : saved_.disks) {
        const auto found = known.find(record_name(saved.identity));
        const Entry same = found == known.end() ? Entry() : found->second;
        if (!restores(id)) {
            // Hosts may still know this NSID, so it must not be chosen for a new disk.
            if (!state.has_used(id)) state.vacated.insert(id);
        } else if (std::optional<KnownDisk> disk = merged_disk(present, id, same.disk)) {
            const bool is_in_use = same.disk && !same.disk->retired;
            // A disk that has had another identity since may have been given it for other data.
            if (!is_in_use && state::keeps_data(wanted_.at(id).type) && served.contains(disk->fingerprint))
                state.disabled.insert(id);
            merged[id] = std::move(*disk);
            if (is_in_use ? present.disabled.contains(same.id) : saved_.disabled.contains(id))
                state.disabled.insert(id);
            if (!same.disk || same.id == id) continue;
            if (same.disk == present.find(same.id)) {
                state.disks.erase(same.id);
                state.vacated.insert(same.id);
            } else {
                std::erase(state.former[same.id], *same.disk);
            }
        }
    }
    // All were taken out before any is put back, as two may have changed places.
    for (auto& [id, disk] : merged) state.put(id, std::move(disk));
    for (const NamespaceId& id : saved_.vacated) {
        if (!state.has_used(id)) state.vacated.insert(id);
    }
    for (const auto& [id, wanted] : wanted_) {
        if (!same_server_) state.disabled.insert(id);
        if (const auto serial = saved_.serials.find(id.subsystem); serial != saved_.serials.end())
            state.serials[id.subsystem] = serial->second;
    }
}

std::set<NamespaceId> RestoredState::affected(const state::State& before, const state::State& merged) const {
    std::set<NamespaceId> ids;
    std::ranges::set_difference(merged.disabled, before.disabled, std::inserter(ids, ids.end()));
    for (const auto& [id, disk] : before.disks) {
        if (!merged.find(id)) ids.insert(id);
    }
    for (const auto& [id, disk] : merged.disks) {
        const KnownDisk* const old = before.find(id);
        if (!old || *old != disk || new_records_.contains(record_name(disk.identity))) ids.insert(id);
    }
    return ids;
}

std::vector<std::string> RestoredState::effects(const state::State& before,
                                                const state::State& merged) const {
    std::vector<std::string> lines;
    for (const NamespaceId& id : affected(before, merged)) {
        const KnownDisk* const old = before.find(id);
        const KnownDisk* const disk = merged.find(id);
        if (disk && (!old || old->identity != disk->identity))
            lines.push_back(fmt::format("give {} the identity {}", id.text(), record_name(disk->identity)));
        if (disk && new_records_.contains(record_name(disk->identity)))
            lines.push_back("take the backup's reservations for " + id.text());
        if (merged.disabled.contains(id) && !before.disabled.contains(id))
            lines.push_back("disable " + id.text());
    }
    return lines;
}

void RestoredState::write_records() const {
    for (const auto& [id, disk] : saved_.disks) {
        const std::string name = record_name(disk.identity);
        // A host may have changed the record before its disk was closed.
        if (!new_records_.contains(name) || !needs_record(disk.identity)) continue;
        const DatedRecord& dated = records_.at(name);
        directory_.save_record(disk.identity, dated.record);
        // It keeps its time, or it would pass for newer than the one in a later backup.
        const timespec written{dated.written / std::nano::den, dated.written % std::nano::den};
        const std::array times{written, written};
        if (utimensat(AT_FDCWD, directory_.record_file(disk.identity).c_str(), times.data(), 0) != 0)
            throw_errno("cannot date the record of " + id.text());
    }
}

std::vector<std::string> RestoredState::notes(const state::State& merged) const {
    std::vector<std::string> lines;
    if (!same_server_ && !wanted_.empty()) {
        lines.emplace_back(
            "the backup is from another server, so its disks are disabled. Once that server is fenced, run "
            "`nvmeofctl adopt "
            "--all` and `nvmeofctl enable --all`");
    }
    for (const auto& [id, disk] : merged.disks) {
        if (same_server_ && restores(id) && merged.disabled.contains(id))
            lines.push_back(fmt::format(
                "{} is disabled; if its disk holds the data of the identity {}, run `nvmeofctl enable`",
                id.text(), record_name(disk.identity)));
        if (disk.flush_failed && restores(id))
            lines.push_back(
                fmt::format("a flush has failed on {}; check its data before you enable it", id.text()));
    }
    return lines;
}

}  // namespace nvmeofd::backup
