#pragma once

#include "tests/sim/seeded/journal.hpp"

namespace nvmeofd::sim {

struct RunResult {
    std::vector<std::string> problems;
    Tally tally;
    uint64_t fingerprint = 0;  ///< of all that the fabric and the hosts saw, in order
};

/// Builds a world from the seed, puts it through load, faults and changes, and checks the outcome.
RunResult run_seed(uint64_t seed, bool threaded = false);

}  // namespace nvmeofd::sim
