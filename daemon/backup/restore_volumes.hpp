#pragma once

#include "daemon/backup/backup.hpp"

namespace nvmeofd::backup {

struct RestoredVolumes {
    std::vector<state::Replacement> records;
    std::vector<std::string> notes;
};

/// A restore cannot bring back a deleted volume, and must not lose a later one. So on the backup's own
/// server, volumes stay as they are, and only what is lost or damaged comes from the backup. Another server
/// gets the backup's, and keeps those that it has made since.
///
/// Changes the volumes' drop-ins in `backup` to fit. `file` and `present` are as for plan_files(). Blocks,
/// and throws Error.
RestoredVolumes plan_volumes(Backup& backup, const std::filesystem::path& file, const config::Config& present,
                             const state::Directory& directory);

}  // namespace nvmeofd::backup
