#pragma once

#include "daemon/backup/saved_configuration.hpp"

namespace nvmeofd::control {

/// Where the configuration comes from.
struct Locations {
    std::filesystem::path file;
    std::filesystem::path credentials;  ///< $CREDENTIALS_DIRECTORY, or empty
};

struct FileEdit {
    std::filesystem::path file;
    std::optional<std::string> before;  ///< nothing where the file is absent
    std::optional<std::string> after;
};

/// A valid configuration, with the files that it was read from and the keys that it refers to.
struct Configuration {
    config::Files files;

    /// `config` and `credentials` hold only the subsystems in scope, so that an edit of one subsystem costs
    /// the same however many others there are.
    config::Scope scope;
    config::Config config;
    std::map<std::pair<std::string, std::string>, config::HostKeys> credentials;  ///< by subsystem and host
    std::vector<std::string> warnings;

    /// Call these only on a configuration without a scope.
    config::KeyFiles key_files() const;
    Configuration part(const config::Scope& wanted) const;
    void replace(Configuration part);
};

// These block, and throw a Refusal that lists every mistake.

/// With a `candidate`, that is read in place of the main file.
Configuration read_configuration(const Locations& locations, const std::filesystem::path& candidate = {});

Configuration configuration_of(const backup::SavedConfiguration& saved, const Locations& locations);

/// `base` after `edits`, with only the warnings that they add. Keys of unchanged hosts are not read again.
Configuration amend_configuration(const Configuration& base, const std::vector<FileEdit>& edits,
                                  const Locations& locations);

}  // namespace nvmeofd::control
