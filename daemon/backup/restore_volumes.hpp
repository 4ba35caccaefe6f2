#pragma once

#include "daemon/backup/backup.hpp"

namespace nvmeofd::backup {

/// A restore cannot bring back a deleted volume, and must not lose a later one. So on the backup's own
/// server, volumes stay as they are, and only what is lost or damaged comes from the backup. Another server
/// gets exactly the backup's.
///
/// Changes the volumes' drop-ins in `backup` to fit, and returns the records to write or remove. `file` and
/// `present` are as for plan_files(). Blocks, and throws Error.
std::vector<state::Replacement> plan_volumes(Backup& backup, const std::filesystem::path& file,
                                             const config::Config& present,
                                             const state::Directory& directory);

}  // namespace nvmeofd::backup
