#pragma once

#include "daemon/control/withdrawal.hpp"

namespace nvmeofd::control {

/// What a command has done or, in a dry run, would do.
struct Outcome {
    bool changed = false;
    std::vector<std::string> effects;
    std::vector<std::string> warnings;
    std::vector<std::string> problems;  ///< for a command on many disks: those that it had to leave
    Withdrawal withdrawal;
};

}  // namespace nvmeofd::control
