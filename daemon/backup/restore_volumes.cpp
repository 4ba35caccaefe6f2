#include "daemon/backup/restore_volumes.hpp"

#include "daemon/state/drop_in_names.hpp"

namespace nvmeofd::backup {

std::vector<state::Replacement> plan_volumes(Backup& backup, const std::filesystem::path& file,
                                             const config::Config& present,
                                             const state::Directory& directory) {
    const state::VolumeRecords here = state::load_volume_records(directory);
    const bool keeps_own =
        backup.server == server_of(directory) && std::filesystem::exists(state::volumes_folder(directory));
    std::map<std::filesystem::path, const state::VolumeRecord*> unmatched;
    for (const state::VolumeRecord& record : here.records)
        unmatched[state::volume_record_file(directory, record)] = &record;

    std::map<std::string, std::string>& drop_ins = backup.configuration.drop_ins;
    std::vector<state::Replacement> writes;
    for (const state::VolumeRecord& saved : backup.volumes) {
        const std::filesystem::path record_file = state::volume_record_file(directory, saved);
        const auto same = unmatched.extract(record_file);
        if (same && (keeps_own || *same.mapped() == saved)) continue;
        if (!keeps_own || here.unreadable.contains(record_file) || present.find_subsystem(saved.subsystem)) {
            writes.push_back({record_file, state::encode(saved)});
        } else {
            drop_ins.erase(state::subsystem_drop_in(saved.subsystem));
        }
    }
    if (!keeps_own) {
        for (const auto& [record_file, record] : unmatched) {
            writes.push_back({record_file.native() + ".bak", state::encode(*record)});
            writes.push_back({record_file, std::nullopt});
        }
        return writes;
    }
    for (const config::Subsystem& subsystem : present.subsystems) {
        if (subsystem.volume.empty()) continue;
        const std::string name = state::subsystem_drop_in(subsystem.nqn);
        if (auto text = state::read_file(config::drop_in_directory(file) / name))
            drop_ins[name] = std::move(*text);
    }
    return writes;
}

}  // namespace nvmeofd::backup
