#include "core/spin.hpp"

#include <gtest/gtest.h>

#include <functional>

#include "core/poller.hpp"
#include "tests/support/doubles.hpp"

namespace nvmeofd {
namespace {

using namespace std::chrono_literals;

/// Work comes `gap` apart, and each sleep costs `cost`. Returns how many of 1,000 gaps were slept through.
int sleeps_in_a_thousand(Spin& spin, Duration gap, Duration cost) {
    int sleeps = 0;
    for (int arrival = 0; arrival < 1000; ++arrival) {
        if (gap <= spin.length()) continue;
        const bool measuring = spin.wants_sleep_cost();
        spin.slept(gap);
        if (measuring) spin.sleep_cost(cost);
        ++sleeps;
    }
    return sleeps;
}

TEST(Spin, StopsWhenWorkIsRareAndComesBackWithIt) {
    Spin spin(50us);
    EXPECT_EQ(sleeps_in_a_thousand(spin, 1s, 5us), 1000);
    EXPECT_EQ(spin.length(), 0us);
    EXPECT_LE(sleeps_in_a_thousand(spin, 45us, 5us), 6);
    EXPECT_EQ(spin.length(), 50us);
}

TEST(Spin, KeepsToAConfiguredLimitWhateverASleepCosts) {
    for (const Duration limit : {0us, 50us}) {
        Spin spin(limit);
        EXPECT_EQ(sleeps_in_a_thousand(spin, 60us, 100us), 1000);
        EXPECT_EQ(spin.longest(), limit);
        EXPECT_EQ(spin.length(), 0us);
    }
}

TEST(Spin, WithoutALimitItBridgesGapsOfUpToTenSleeps) {
    Spin cheap(std::nullopt);
    EXPECT_EQ(sleeps_in_a_thousand(cheap, 400us, 3us), 1000);
    EXPECT_EQ(cheap.longest(), 50us);

    Spin dear(std::nullopt);
    sleeps_in_a_thousand(dear, 400us, 60us);
    EXPECT_EQ(sleeps_in_a_thousand(dear, 400us, 60us), 0);
    EXPECT_EQ(sleeps_in_a_thousand(dear, 700us, 60us), 1000);
    EXPECT_EQ(dear.longest(), 600us);
}

TEST(Spin, NeverChoosesMoreThanAMillisecond) {
    Spin spin(std::nullopt);
    sleeps_in_a_thousand(spin, 1ms, 1s);
    EXPECT_EQ(spin.longest(), 1ms);
}

TEST(Spin, LongSleepsAndOneDisturbedSampleDoNotPassForTheCost) {
    Spin spin(std::nullopt);
    sleeps_in_a_thousand(spin, 1s, 100us);
    EXPECT_EQ(spin.longest(), 50us);

    spin.slept(100us);
    spin.sleep_cost(1s);
    EXPECT_LT(spin.longest(), 70us);
    spin.sleep_cost(3us);
    EXPECT_EQ(spin.longest(), 50us);
}

TEST(Spin, OnlyLongAbsencesInARowMeanACrowdAndOnlyForAWhile) {
    Spin spin(50us);
    Time now{1h};
    const auto give_way = [&](Duration after, Duration off_cpu) {
        const Time left = now + after;
        spin.yielded(left, now = left + off_cpu);
        return spin.contended(now);
    };
    EXPECT_FALSE(give_way(1us, 900us));
    EXPECT_FALSE(give_way(1us, 900us));
    EXPECT_FALSE(give_way(1us, 3ms));
    EXPECT_FALSE(give_way(50ms, 3ms));
    EXPECT_TRUE(give_way(3ms, 3ms));
    EXPECT_TRUE(spin.contended(now + 299ms));
    EXPECT_FALSE(spin.contended(now + 300ms));

    EXPECT_FALSE(give_way(1s, 1h));
    EXPECT_TRUE(give_way(1us, 1h));
    EXPECT_FALSE(spin.contended(now + 1s));
}

/// How often an idle poller looks for work before it arms, if `step` passes at every reading of its clock.
int looks_before_arming(Duration step) {
    test::TickingClock clock;
    struct Idle : Source {
        bool poll() override {
            ++looks;
            return false;
        }
        void arm() override { armed(); }
        int looks = 0;
        std::function<void()> armed;
    } source;
    clock.step = step;
    Poller poller(clock);
    int looks = 0;
    source.armed = [&] {
        looks = source.looks;
        poller.stop();
    };
    poller.add(source);
    poller.run(Spin(300 * step));
    return looks;
}

TEST(SpinningPoller, SleepsAtOnceWhereGivingWayCostsATimeSlice) {
    EXPECT_GT(looks_before_arming(1us), 50);
    EXPECT_LT(looks_before_arming(3ms), 5);
}

}  // namespace
}  // namespace nvmeofd
