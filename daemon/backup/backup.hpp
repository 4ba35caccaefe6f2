#pragma once

#include "daemon/backup/denials.hpp"
#include "daemon/backup/saved_configuration.hpp"
#include "daemon/state/volume_record.hpp"

/// Backups of everything but the disks' contents. docs/backup.md describes them. All that takes a directory
/// or a file blocks, and throws Error.
namespace nvmeofd::backup {

struct DatedRecord {
    target::NamespaceRecord record;
    int64_t written = 0;  ///< nanoseconds since 1970
};

struct Backup {
    std::string server;  ///< see server_of()
    std::string host_name;
    int64_t made = 0;  ///< nanoseconds since 1970
    SavedConfiguration configuration;
    state::State state;
    std::map<std::string, DatedRecord> records;  ///< by record_name()
    Denials denials;
    std::vector<state::VolumeRecord> volumes;  ///< and snapshots, if they are ready
};

int64_t nanoseconds_now();

/// Stands for this machine and this state directory on it.
std::string server_of(const state::Directory& directory);

std::string record_name(const target::Identity& identity);
std::optional<DatedRecord> load_dated_record(const state::Directory& directory,
                                             const target::Identity& identity);

/// Refuses if the record of a namespace is damaged or lost.
Backup make_backup(const state::Directory& directory, SavedConfiguration configuration, state::State state);

/// A line for each secret of `config` that a backup cannot hold.
std::vector<std::string> left_out_of_backup(const config::Config& config);

Backup read_backup(const std::filesystem::path& file);

/// For its owner only. It replaces nothing but an empty file or another backup.
void write_backup(const std::filesystem::path& file, std::string text);

}  // namespace nvmeofd::backup
