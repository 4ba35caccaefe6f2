#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "tests/sim/seeded/run.hpp"

// Present only under a sanitizer.
extern "C" [[gnu::weak]] void __sanitizer_set_death_callback(void (*callback)());

namespace nvmeofd::sim {
namespace {

uint64_t from_environment(const char* name, uint64_t fallback) {
    const char* text = std::getenv(name);
    return text ? std::stoull(text) : fallback;
}

/// Tells how to run the present seed again, also when the process dies in it.
class ReplayHint {
public:
    ReplayHint(uint64_t seed, bool threaded) {
        text = fmt::format(
            "Seed {0} failed. To run it again, with a trace:\n"
            "  NVMEOFD_FIRST_SEED={0} NVMEOFD_{1}SEEDS=1 NVMEOFD_TRACE=1 {2} --gtest_filter='{3}.*'\n",
            seed, threaded ? "THREADED_" : "", program_invocation_name,
            threaded ? "Threaded" : "Shards/Seeded");
        std::signal(SIGABRT, print_and_die);
        if (__sanitizer_set_death_callback) {
            __sanitizer_set_death_callback(print);
        } else {
            std::signal(SIGSEGV, print_and_die);
        }
    }
    ~ReplayHint() { text.clear(); }

    static inline std::string text;

private:
    static void print() { std::ignore = write(STDERR_FILENO, text.data(), text.size()); }

    static void print_and_die(int number) {
        print();
        std::signal(number, SIG_DFL);
        std::raise(number);
    }
};

RunResult checked_run(uint64_t seed, bool threaded = false) {
    const ReplayHint hint(seed, threaded);
    RunResult result;
    try {
        result = run_seed(seed, threaded);
    } catch (const std::exception& error) {
        result.problems.emplace_back(error.what());
    }
    if (!result.problems.empty()) ADD_FAILURE() << result.problems.front() << '\n' << ReplayHint::text;
    return result;
}

uint64_t first_seed() {
    return from_environment("NVMEOFD_FIRST_SEED", 1);
}

Tally run_seeds(uint64_t first, uint64_t count, bool threaded) {
    Tally sum;
    for (uint64_t seed = first; seed < first + count; ++seed) {
        for (const auto& [what, times] : checked_run(seed, threaded).tally) sum[what] += times;
    }
    if (count) fmt::print("Seeds {} to {}:\n", first, first + count - 1);
    for (const auto& [what, times] : sum) fmt::print("{:10} {}\n", times, what);
    return sum;
}

/// The seeds are dealt to several tests, so that CTest can run them side by side.
constexpr uint64_t shards = 2;
class Seeded : public testing::TestWithParam<uint64_t> {};
INSTANTIATE_TEST_SUITE_P(Shards, Seeded, testing::Range<uint64_t>(0, shards));

TEST_P(Seeded, KeepsEveryPromise) {
    constexpr uint64_t enough_to_judge = 50;
    constexpr uint64_t enough_to_see_all = 400;
    const uint64_t total = from_environment("NVMEOFD_SEEDS", 200);
    const uint64_t begin = total * GetParam() / shards;
    const uint64_t count = total * (GetParam() + 1) / shards - begin;
    Tally tally = run_seeds(first_seed() + begin, count, false);
    // A run in which nothing gets through, or nothing goes wrong, would pass every check.
    if (count < enough_to_judge) return;
    EXPECT_GT(tally["commands succeeded"], tally["commands failed"] + tally["commands lost"]);
    EXPECT_GT(tally["checks that were decisive"], 5 * tally["checks that allowed success and refusal"]);
    EXPECT_GT(tally["had to be refused: fenced"], count);
    if (count < enough_to_see_all) return;
    for (const char* what : {"associations on plain TCP",
                             "associations with TLS",
                             "controllers handed over",
                             "queues handed over with commands",
                             "asynchronous events",
                             "changes to a record that were lost",
                             "commands lost",
                             "compares that differed",
                             "could be refused: aborted",
                             "discovery logs",
                             "drains by a host",
                             "drains that waited for a disk",
                             "failed by the disk",
                             "fused writes",
                             "had to be refused: a flush has failed",
                             "had to be refused: another identity",
                             "had to be refused: no disk",
                             "had to be refused: no such namespace",
                             "had to be refused: masked",
                             "hung disks beside healthy ones",
                             "reauthentications",
                             "referrals followed",
                             "writes that landed after being given up"}) {
        EXPECT_GT(tally[what], 0U) << what;
    }
    for (const std::string cause : {"beyond the end", "fenced", "fenced from reading", "host may only read",
                                    "path inaccessible", "read-only", "write-protected"}) {
        EXPECT_GT(tally["had to be refused: " + cause], 0U) << cause;
        EXPECT_GT(tally["had to be refused after a wait: " + cause], 0U) << cause;
    }
}

TEST(Replay, GoesTheSameWay) {
    uint64_t previous = 0;
    for (uint64_t seed = 1; seed <= 10; ++seed) {
        const uint64_t fingerprint = checked_run(seed).fingerprint;
        EXPECT_EQ(checked_run(seed).fingerprint, fingerprint) << "seed " << seed;
        EXPECT_NE(std::exchange(previous, fingerprint), fingerprint);
    }
}

TEST(Threaded, KeepsEveryPromise) {
    EXPECT_GT(
        run_seeds(first_seed(), from_environment("NVMEOFD_THREADED_SEEDS", 10), true)["commands succeeded"],
        0U);
}

}  // namespace
}  // namespace nvmeofd::sim
