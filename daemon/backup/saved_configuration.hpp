#pragma once

#include "config/keys.hpp"
#include "config/load.hpp"
#include "daemon/state/directory.hpp"

namespace nvmeofd::backup {

/// The files of a configuration as they were at some time, wherever they were.
struct SavedConfiguration {
    std::string main_file;
    std::map<std::string, std::string> drop_ins;  ///< by file name
    config::KeyFiles key_files;

    /// From what config::read_sources() returns.
    static SavedConfiguration of(const std::vector<config::Source>& sources, config::KeyFiles key_files = {});

    /// What config::read_sources(file) would return if they were in place.
    std::vector<config::Source> sources_at(const std::filesystem::path& file) const;

    bool operator==(const SavedConfiguration&) const = default;
};

// The last configuration that was in force. These block, and throw Error.

/// Writes nothing if that is what is stored.
void save_last_good(const state::Directory& directory, const SavedConfiguration& saved);

/// Nothing if none is stored. nvmeofctl's drop-ins are taken from beside `file` if they fit in, as they are
/// durable before a command is answered, and the stored copy is written a moment later.
std::optional<SavedConfiguration> load_last_good(const state::Directory& directory,
                                                 const std::filesystem::path& file);

/// When it was stored, in nanoseconds since 1970, or 0.
int64_t time_of_last_good(const state::Directory& directory);

}  // namespace nvmeofd::backup
