#pragma once

#include "daemon/backup/backup.hpp"

namespace nvmeofd::backup {

/// What a restore does to the configuration's files.
struct RestoredFiles {
    SavedConfiguration configuration;  ///< the backup's, with the newer denials
    std::vector<std::string> notes;

    /// Each file that is replaced or removed is first copied to NAME.bak. Empty if all is in place.
    std::vector<state::Replacement> writes;

    Denials denials;  ///< for merge_denials()

    std::vector<std::string> effects() const;
};

/// The configuration that this server has, as far as it is known.
struct Present {
    config::Config config;
    int64_t as_of = INT64_MAX;  ///< it may lack later denials; in nanoseconds since 1970
};

/// Changes nothing. Blocks, and throws Error, also if the backup's configuration is not valid.
RestoredFiles plan_files(Backup backup, const std::filesystem::path& file, const Present& present,
                         const state::Directory& directory);

}  // namespace nvmeofd::backup
