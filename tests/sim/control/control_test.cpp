#include "tests/sim/control/administrator.hpp"

namespace nvmeofd::sim {
namespace {

uint64_t from_environment(const char* name, uint64_t fallback) {
    const char* text = std::getenv(name);
    return text ? std::stoull(text) : fallback;
}

Tally run_control_seed(uint64_t seed) {
    Journal journal(std::getenv("NVMEOFD_TRACE") != nullptr);
    try {
        Administrator(seed, journal).run();
    } catch (const std::exception& error) {
        journal.problem("{}", error.what());
    }
    if (!journal.problems.empty()) {
        ADD_FAILURE() << fmt::format(
            "{0}\nSeed {1} failed. To run it again, with a trace:\n"
            "  NVMEOFD_FIRST_SEED={1} NVMEOFD_CONTROL_SEEDS=1 NVMEOFD_TRACE=1 {2}\n",
            journal.problems.front(), seed, program_invocation_name);
    }
    return std::move(journal.tally);
}

TEST(SeededControl, KeepsIdentitiesRecordsAndFailedFlushes) {
    constexpr uint64_t enough_to_judge = 100;
    const uint64_t first = from_environment("NVMEOFD_FIRST_SEED", 1);
    const uint64_t count = from_environment("NVMEOFD_CONTROL_SEEDS", 100);
    Tally tally;
    for (uint64_t seed = first; seed < first + count; ++seed) {
        for (const auto& [what, times] : run_control_seed(seed)) tally[what] += times;
    }
    for (const auto& [what, times] : tally) fmt::print("{:10} {}\n", times, what);

    // A run in which nothing is served, or nothing goes wrong, would pass every check.
    if (count < enough_to_judge) return;
    EXPECT_GT(tally["disks opened"], 4 * count);
    for (const char* what :
         {"disks opened after a failed flush", "disks opened with a record", "fsyncs that failed",
          "at rest: wrong_disk", "export succeeded", "unexport succeeded", "allow succeeded"}) {
        EXPECT_GT(tally[what], count / 10) << what;
    }
}

}  // namespace
}  // namespace nvmeofd::sim
