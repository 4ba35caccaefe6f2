// libmlx5 is the judge of mlx5_direct. The same seeded operations run on both, and must leave the same bytes
// in the entries, doorbell records and registers, and give the same completions.

#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/bench/direct_rings/sequence.hpp"

namespace nvmeofd::rdma {
namespace {

struct Setting {
    const char* name;
    Receives receives;
    const char* completion_bytes;
};

void PrintTo(const Setting& setting, std::ostream* out) {
    *out << setting.name;
}

size_t count_lines(const Transcript& transcript, std::string_view part) {
    return std::ranges::count_if(
        transcript, [&](const std::string& line) { return line.find(part) != std::string::npos; });
}

class DirectRings : public testing::TestWithParam<Setting> {
protected:
    void SetUp() override {
        if (const auto obstacle = mlx5_direct_obstacle()) GTEST_SKIP() << *obstacle;
        setenv("MLX5_CQE_SIZE", GetParam().completion_bytes,
               1);  // NOLINT(concurrency-mt-unsafe): there is one thread
    }

    /// Returns the library's transcript.
    static Transcript compare(uint64_t seed, unsigned steps, uint32_t skipped_completions = 0) {
        const auto run = [&](Provider provider) {
            Sequence sequence(provider, GetParam().receives, seed);
            if (skipped_completions) sequence.skip_completions(skipped_completions);
            return sequence.run(steps);
        };
        Transcript library = run(Provider::mlx5_dv);
        const Transcript direct = run(Provider::mlx5_direct);
        const auto [theirs, ours] = std::ranges::mismatch(library, direct);
        EXPECT_EQ(theirs == library.end() ? "the end" : *theirs, ours == direct.end() ? "the end" : *ours)
            << "seed " << seed << ", line " << theirs - library.begin();
        return library;
    }
};

INSTANTIATE_TEST_SUITE_P(, DirectRings,
                         testing::Values(Setting{"shared", Receives::shared, "64"},
                                         Setting{"out_of_order", Receives::shared_out_of_order, "64"},
                                         Setting{"own", Receives::own, "64"},
                                         Setting{"shared_128", Receives::shared_out_of_order, "128"},
                                         Setting{"own_128", Receives::own, "128"}),
                         testing::PrintToStringParamName());

TEST_P(DirectRings, EqualTheLibrarysForEveryOperation) {
    for (uint64_t seed = 1; seed <= 10 && !HasFailure(); ++seed) {
        const Transcript transcript = compare(seed, 3000);
        for (const char* part :
             {"doorbell 0", "doorbell 1", "arm doorbell: \x30", "status 0,", "status 1,", "status 21,"})
            EXPECT_GT(count_lines(transcript, part), 0U) << part;
    }
}

/// The card holds one receive back all the time, which breaks the order about twice in each round of eight.
TEST(DirectSharedReceives, StayInTheOrderOfTheRing) {
    if (const auto obstacle = mlx5_direct_obstacle()) GTEST_SKIP() << *obstacle;
    Sequence sequence(Provider::mlx5_direct, Receives::shared_out_of_order, 1);
    sequence.run(20'000);
    EXPECT_GT(sequence.contiguity(), 0.6);
}

class DirectCounters : public DirectRings {};

INSTANTIATE_TEST_SUITE_P(, DirectCounters,
                         testing::Values(Setting{"shared", Receives::shared_out_of_order, "128"},
                                         Setting{"own", Receives::own, "64"}),
                         testing::PrintToStringParamName());

/// The completion queue's has 24 bits, and the others 16.
TEST_P(DirectCounters, EqualTheLibrarysAsTheyWrap) {
    const Transcript transcript = compare(11, 1'200'000, (1U << 24) - 1000);
    EXPECT_GT(count_lines(transcript, "send entry"), 2U << 16);
    EXPECT_GT(count_lines(transcript, "receive entry"), 2U << 16);
}

}  // namespace
}  // namespace nvmeofd::rdma
