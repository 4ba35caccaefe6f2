#include "tests/sim/target/rig.hpp"

// The pause in which a snapshot is cut.
namespace nvmeofd::sim {
namespace {

class Paused : public Served {
protected:
    void pause() {
        *flushed = false;
        held = world.target().pause_writes(subsystem_nqn, 1,
                                           [flushed = flushed](bool succeeded) { *flushed = succeeded; });
        world.advance(1s);
    }

    std::shared_ptr<bool> flushed = std::make_shared<bool>();
    std::unique_ptr<target::WritePause> held;
};

TEST_F(Paused, BeginsOnceEarlierWritesAreStableAndHoldsEveryKindOfChange) {
    Client client(world, with_queues(0, 2));
    for (const Order& order : {write_of(2), in_capsule(write_of(2)), order::write_zeroes(1, {}),
                               order::deallocate(1, {{0, 8192}}), order::copy(1, {{8, 1}}, 0)}) {
        SCOPED_TRACE(static_cast<int>(order.command.opcode));
        disk.stall();
        Pending earlier = client.start_io(write_of(1, {64, 8}));
        world.settle();
        pause();
        EXPECT_FALSE(*flushed);
        Pending later = client.start_io(order, 1);
        disk.stall(false);
        EXPECT_TRUE(ok(earlier.wait()));
        world.advance(1s);
        EXPECT_TRUE(*flushed);
        EXPECT_TRUE(disk.is_stable(0, disk.contents().size()));

        EXPECT_TRUE(brought(client.io(read_of({64, 8})), 1));
        EXPECT_FALSE(later.ended());
        held.reset();
        EXPECT_TRUE(ok(later.wait()));
    }
}

TEST_F(Paused, OneThatIsGivenUpBehindAHungWriteLetsOthersGoOn) {
    Client client(world);
    disk.stall_next(storage::Operation::write);
    Pending hung = client.start_io(write_of(1));
    world.settle();
    pause();
    Pending later = client.start_io(write_of(2, {64, 8}));
    world.advance(1s);
    EXPECT_FALSE(later.ended());
    held.reset();
    EXPECT_TRUE(ok(later.wait()));
    disk.stall(false);
    EXPECT_TRUE(ok(hung.wait()));
    EXPECT_FALSE(*flushed);
}

TEST_F(Paused, AHostThatIsCutOffMeanwhileWritesNothing) {
    Client client(world);
    pause();
    client.start_io(write_of(7));
    world.settle();
    world.subsystem().allow_any_host = false;
    world.apply();
    held.reset();
    world.advance(1s);
    EXPECT_TRUE(holds(disk, {}, 0));
}

}  // namespace
}  // namespace nvmeofd::sim
