#pragma once

#include "daemon/backup/backup.hpp"

namespace nvmeofd::backup {

/// What a restore does to the configuration's files.
struct RestoredFiles {
    SavedConfiguration configuration;  ///< the backup's, with the newer denials
    std::vector<std::string> notes;

    /// Each file that is replaced or removed is first copied to NAME.bak. Empty if all is in place.
    std::vector<state::Replacement> writes;

    std::vector<std::string> effects() const;
};

/// `present` is the configuration that this server has, as far as it is known. Changes nothing. Blocks, and
/// throws Error, also if the backup's configuration is not valid.
RestoredFiles plan_files(Backup backup, const std::filesystem::path& file, const config::Config& present,
                         const state::Directory& directory);

}  // namespace nvmeofd::backup
