#include "tests/sim/target/rig.hpp"

// Rate limits, judged in every second of a long span on the simulation's clock.
namespace nvmeofd::sim {
namespace {

/// Both limits are set, and meet at commands of 16 KiB. Two hosts load the namespace from two pollers.
class Rates : public Served {
protected:
    static constexpr uint64_t commands_per_second = 200;
    static constexpr uint64_t bytes_per_second = commands_per_second * 16 * KiB;

    Rates() : writer(world), reader(world, options_of(1)) {
        EXPECT_NE(pollers_of(0), pollers_of(1));
        world.namespace_settings(1).limits = {commands_per_second, bytes_per_second};
        world.apply();
    }

    /// A second may have 20 ms of unused time from before it, and one command more from each poller.
    void expect_every_second(uint64_t command_bytes, double commands, int seconds) {
        const Extent blocks{0, static_cast<uint32_t>(command_bytes / 512)};
        const Stream writes(world, writer.controller().io(0), write_of(1, blocks), 8);
        const Stream reads(world, reader.controller().io(0), read_of(blocks), 8);
        const auto done = [&] { return static_cast<double>(writes.succeeded() + reads.succeeded()); };
        const double leeway = 0.02 * commands + 2;
        for (int second = 0; second < seconds; ++second) {
            const double before = done();
            world.advance(1s);
            EXPECT_NEAR(done() - before, commands, leeway) << "in second " << second;
        }
        EXPECT_NEAR(done(), commands * seconds, leeway);  // no error adds up
        EXPECT_EQ(writes.failed() + reads.failed(), 0);
    }

    Client writer;
    Client reader;
};

TEST_F(Rates, SmallCommandsAreHeldToTheCommandLimit) {
    expect_every_second(4 * KiB, commands_per_second, 20);
}

TEST_F(Rates, LargeCommandsAreHeldToTheByteLimit) {
    expect_every_second(64 * KiB, commands_per_second / 4.0, 20);
}

TEST_F(Rates, TheWaitsForTwoLimitsDoNotAddUp) {
    expect_every_second(16 * KiB, commands_per_second, 10);
}

TEST_F(Rates, IdleTimeIsNotSavedUp) {
    for (const uint64_t command_bytes : {4 * KiB, 16 * KiB}) {
        world.advance(20s);
        expect_every_second(command_bytes, commands_per_second, 2);
    }
}

TEST_F(Rates, AHostsLimitLeavesTheRestOfTheNamespacesToOthers) {
    world.subsystem().host_limits[host_nqn(0)] = {50, 0};
    world.apply();
    const Stream writes(world, writer.controller().io(0), write_of(1), 8);
    const Stream reads(world, reader.controller().io(0), read_of(), 8);
    world.advance(10s);
    EXPECT_NEAR(static_cast<double>(writes.succeeded()), 500, 10);
    EXPECT_NEAR(static_cast<double>(reads.succeeded()), 1500, 15);
}

TEST_F(Rates, AHostThatIsHeldBackKeepsNoOtherFromTheSameBlocks) {
    world.namespace_settings(1).limits = {};
    world.subsystem().host_limits[host_nqn(0)] = {10, 0};
    world.apply();
    for (const Order& order : {in_capsule(write_of(1)), order::write_zeroes(1, {}),
                               order::deallocate(1, {{0, 8}}), order::copy(1, {{8, 1}}, 0)}) {
        const Stream held(world, writer.controller().io(0), order, 8, 20);
        world.advance(1s);
        EXPECT_NEAR(static_cast<double>(held.succeeded()), 10, 2);
        const uint64_t before = held.succeeded();
        EXPECT_TRUE(ok(reader.io(write_of(2))));
        EXPECT_LE(held.succeeded(), before + 1);
        world.advance(2s);
        EXPECT_EQ(held.succeeded(), 20);
    }
}

TEST_F(Rates, AHostsLimitCoversAllItsPathsAndNamespacesUntilItIsLifted) {
    world.add_namespace(2);
    world.subsystem().host_limits[host_nqn(0)] = {100, 0};
    world.apply();
    Client second_path(world, options_of(0, 2));
    const Stream first(world, writer.controller().io(0), write_of(1), 8);
    const Stream second(world, second_path.controller().io(0), read_of({}, 2), 8);
    for (int reload = 0; reload < 100; ++reload) {
        world.advance(50ms);
        world.apply();
    }
    EXPECT_NEAR(static_cast<double>(first.succeeded() + second.succeeded()), 500, 6);

    const uint64_t before = first.succeeded();
    world.subsystem().host_limits.clear();
    world.namespace_settings(2).limits = {1, 0};
    world.apply();
    world.advance(1s);
    EXPECT_NEAR(static_cast<double>(first.succeeded() - before), commands_per_second, 6);
}

TEST_F(Rates, ReloadsThatKeepTheLimitsGrantNothingExtra) {
    const Stream reads(world, reader.controller().io(0), read_of(), 8);
    for (int reload = 0; reload < 100; ++reload) {
        world.advance(50ms);
        world.apply();
    }
    EXPECT_NEAR(static_cast<double>(reads.succeeded()), 5 * commands_per_second,
                0.02 * commands_per_second + 2);
}

}  // namespace
}  // namespace nvmeofd::sim
