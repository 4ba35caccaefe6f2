#include "daemon/backup/restore_volumes.hpp"

#include "core/text.hpp"
#include "daemon/state/drop_in_names.hpp"

namespace nvmeofd::backup {
namespace {

using state::VolumeRecord;
using RecordsByName = std::map<config::VolumeName, VolumeRecord>;

/// The backup's records, and the later ones of this server.
RecordsByName for_another_server(const Backup& backup, const state::VolumeRecords& here) {
    RecordsByName wanted;
    for (const VolumeRecord& saved : backup.volumes) wanted.emplace(saved.name, saved);
    for (const VolumeRecord& own : here.records) {
        if (own.created >= backup.made / std::nano::den) wanted.emplace(own.name, own);
    }
    return wanted;
}

/// This server's records, and those of the backup that it has lost rather than deleted.
RecordsByName for_same_server(const Backup& backup, const state::VolumeRecords& here,
                              const config::Config& present, const state::Directory& directory) {
    const bool has_lost_all = !std::filesystem::exists(state::volumes_folder(directory));
    RecordsByName wanted;
    for (const VolumeRecord& own : here.records) wanted.emplace(own.name, own);
    for (const VolumeRecord& saved : backup.volumes) {
        const auto* const served =
            config::find_by(present.subsystems, &config::Subsystem::volume, saved.name.text());
        if (served ? served->nqn == saved.subsystem
                   : has_lost_all || here.unreadable.contains(state::volume_record_file(directory, saved)))
            wanted.emplace(saved.name, saved);
    }
    return wanted;
}

/// Empty unless the drop-in is the one that the daemon has written for a volume.
std::string volume_subsystem_in(const std::string& name, const std::string& text) {
    for (const config::Subsystem& subsystem : config::parse_drop_in({name, text}).config.subsystems) {
        if (!subsystem.volume.empty() && name == state::subsystem_drop_in(subsystem.nqn))
            return subsystem.nqn;
    }
    return {};
}

}  // namespace

RestoredVolumes plan_volumes(Backup& backup, const std::filesystem::path& file, const config::Config& present,
                             const state::Directory& directory) {
    const state::VolumeRecords here = state::load_volume_records(directory);
    const bool is_same_server = backup.server == server_of(directory);
    const RecordsByName wanted =
        is_same_server ? for_same_server(backup, here, present, directory) : for_another_server(backup, here);

    RestoredVolumes result;
    std::set<std::string> unchanged;
    for (const VolumeRecord& own : here.records) {
        const auto found = wanted.find(own.name);
        if (found != wanted.end() && found->second == own) unchanged.insert(own.disk);
        if (is_same_server || (found != wanted.end() && found->second.disk == own.disk)) continue;
        const std::filesystem::path record_file = state::volume_record_file(directory, own);
        result.records.push_back({record_file.native() + ".bak", state::encode(own)});
        result.records.push_back({record_file, std::nullopt});
        result.notes.push_back(
            fmt::format("{} is not in the backup, and is forgotten; its disk {} stays in {}", own.name.text(),
                        own.disk, printable(own.location)));
    }
    std::set<std::string> served;
    for (const auto& [name, record] : wanted) {
        if (record.is_ready()) served.insert(record.subsystem);
        if (!unchanged.contains(record.disk))
            result.records.push_back({state::volume_record_file(directory, record), state::encode(record)});
    }

    std::map<std::string, std::string>& drop_ins = backup.configuration.drop_ins;
    std::erase_if(drop_ins, [&](const auto& drop_in) {
        const std::string nqn = volume_subsystem_in(drop_in.first, drop_in.second);
        return !nqn.empty() && !served.contains(nqn);
    });
    for (const config::Subsystem& subsystem : present.subsystems) {
        const std::string name = state::subsystem_drop_in(subsystem.nqn);
        if (subsystem.volume.empty() ||
            !(is_same_server || (served.contains(subsystem.nqn) && !drop_ins.contains(name))))
            continue;
        std::optional<std::string> text = state::read_file(config::drop_in_directory(file) / name);
        if (text && config::parse_drop_in({name, *text}).ok()) drop_ins[name] = std::move(*text);
    }
    return result;
}

}  // namespace nvmeofd::backup
