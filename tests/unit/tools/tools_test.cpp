#include <gtest/gtest.h>

#include <cstring>

#include "core/error.hpp"
#include "ctl/tools/histogram.hpp"
#include "ctl/tools/perf.hpp"
#include "ctl/tools/stamp.hpp"

namespace nvmeofd::tools {
namespace {

using namespace std::chrono_literals;

TEST(Histogram, PercentilesAreWithinOnePercent) {
    Histogram histogram;
    EXPECT_EQ(histogram.percentile(50), 0ns);
    for (int step = 1; step <= 10'000; ++step) histogram.add(step * 1us);
    for (const double percent : {0.01, 50.0, 99.0, 99.99}) {
        EXPECT_NEAR(static_cast<double>(histogram.percentile(percent).count()), percent * 1e5, percent * 1e3);
    }
    EXPECT_EQ(histogram.percentile(100), 10ms);
    EXPECT_EQ(histogram.least(), 1us);
    EXPECT_EQ(histogram.mean(), 5'000'500ns);
}

TEST(Histogram, HoldsTheExtremes) {
    Histogram histogram;
    histogram.add(0ns);
    histogram.add(Duration::max());
    EXPECT_EQ(histogram.percentile(50), 0ns);
    EXPECT_EQ(histogram.percentile(100), Duration::max());
}

TEST(Stamp, TellsEachKindOfDamageApart) {
    std::vector<std::byte> data(1024);
    const auto fault = [&](uint64_t offset, std::optional<uint64_t> tag) {
        return check_stamps(data, offset, tag).fault.value_or("none");
    };
    EXPECT_EQ(fault(4096, 7), "the sector at byte 4096 does not hold what was written");
    EXPECT_EQ(fault(4096, std::nullopt), "none");
    EXPECT_EQ(check_stamps(data, 4096, std::nullopt).good_bytes, 0U);

    stamp(data, 4096, 7);
    EXPECT_EQ(check_stamps(data, 4096, 7).good_bytes, 1024U);
    EXPECT_EQ(check_stamps(data, 4096, std::nullopt).good_bytes, 1024U);
    EXPECT_EQ(fault(4096, 8), "the sector at byte 4096 holds the data of another write");
    EXPECT_EQ(fault(0, std::nullopt), "the sector at byte 0 holds what was written to byte 4096");
    data.back() ^= std::byte{1};
    EXPECT_EQ(fault(4096, std::nullopt), "the sector at byte 4608 is corrupt");
}

/// A later release must still be able to check what this one wrote.
TEST(Stamp, KeepsItsFormat) {
    std::array<uint64_t, 64> sector{};
    stamp(std::as_writable_bytes(std::span(sector)), 512, 7);
    EXPECT_EQ(std::memcmp(sector.data(), "nofperf1", 8), 0);
    EXPECT_EQ(sector[1], 512U);
    EXPECT_EQ(sector[2], 7U);
    EXPECT_EQ(sector[63], 0xbffd5b612731d6e2U);
}

TEST(Perf, RefusesBadOptionsBeforeItConnects) {
    const auto refusal = [](PerfOptions options) -> std::string {
        options.target.address = "192.0.2.1";
        try {
            run_perf(options);
        } catch (const Error& error) {
            return error.what();
        }
        return {};
    };
    for (const char* pattern : {"write", "randwrite", "mixed"}) {
        EXPECT_NE(refusal({.pattern = pattern}).find("destroys"), std::string::npos) << pattern;
    }
    for (const PerfOptions& options :
         std::vector<PerfOptions>{{.pattern = "sideways"},
                                  {.io_bytes = 1000},
                                  {.depth = 0},
                                  {.queues = 0},
                                  {.duration = 0ms},
                                  {.target = {.provider = "other"}},
                                  {.target = {.dhchap_ctrl_key_file = "alone"}}}) {
        EXPECT_NE(refusal(options), "");
    }
}

}  // namespace
}  // namespace nvmeofd::tools
