#pragma once

#include "config/load.hpp"

namespace nvmeofd::control {

/// Where the configuration comes from.
struct Locations {
    std::filesystem::path file;
    std::filesystem::path credentials;  ///< $CREDENTIALS_DIRECTORY, or empty
};

/// A valid configuration, with the text that it was read from and the keys that it refers to.
struct Configuration {
    std::vector<config::Source> sources;
    config::Config config;
    std::map<std::pair<std::string, std::string>, auth::Credentials> credentials;  ///< by subsystem and host
    std::vector<std::string> warnings;
};

// Both block, and throw a Refusal that lists every mistake.

Configuration read_configuration(const Locations& locations);

/// `base` with other `sources`. Keys of hosts that have not changed are not read again.
Configuration amend_configuration(const Configuration& base, std::vector<config::Source> sources,
                                  const Locations& locations);

}  // namespace nvmeofd::control
