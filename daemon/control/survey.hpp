#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

/// What the new locations in a configuration lead to. A disk that is absent, busy or hung has no entry.
struct Survey {
    disks::Places places;
    std::map<state::NamespaceId, storage::Fingerprint>
        fingerprints;  ///< only where one is stored to compare with
};

/// Looks at each on a worker of its own, and changes nothing. `done` follows within disk_patience.
void survey_disks(const Exports& exports, const config::Config& next,
                  std::function<void(const Survey&)> done);

}  // namespace nvmeofd::control
