#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

/// Finds out whether the next start would refuse the files on disk. An administrator may have edited them
/// without reloading.
class FileCheck {
public:
    FileCheck(const Exports& exports, const Locations& locations)
        : exports_(exports), locations_(locations) {}

    /// `in_force` are the files that are known to be valid. Keys and identities are checked only
    /// `as_start_does`.
    Async<std::vector<std::string>> find_mistakes(config::Files in_force, bool as_start_does);

    /// Brings mistakes() up to date. It waits a second at most, and a hung filesystem costs one thread.
    Async<> refresh();
    const std::vector<std::string>& mistakes() const { return mistakes_; }

private:
    Async<> check();

    const Exports& exports_;
    const Locations& locations_;
    std::chrono::system_clock::time_point compared_at_;  ///< files changed before this match those in force
    std::vector<std::string> mistakes_;
    uint64_t started_ = 0;
    uint64_t finished_ = 0;
};

}  // namespace nvmeofd::control
