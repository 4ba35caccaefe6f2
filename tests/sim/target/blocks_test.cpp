#include "nvmf/host/host.hpp"
#include "tests/sim/target/rig.hpp"

// The commands on blocks, beyond a plain Read and Write.
namespace nvmeofd::sim {
namespace {

/// Two hosts, on different pollers.
class Blocks : public Served {
protected:
    Blocks() : client(world), rival(world, options_of(1)) { EXPECT_NE(pollers_of(0), pollers_of(1)); }

    static Order compare_with(uint8_t value, Extent blocks = {}) {
        return order::compare(1, blocks.first, filled(512 * blocks.count, value));
    }

    std::pair<Pending, Pending> fuse(Order first, Order second) {
        return Pending::fused(world, client.controller().io(0), std::move(first), std::move(second));
    }

    Client client;
    Client rival;
};

TEST_F(Blocks, AreStableWhenFlushOrFuaSaysSo) {
    ASSERT_TRUE(ok(client.io(order::durable(write_of(1)))));
    EXPECT_TRUE(disk.is_stable(0, 512));
    for (const Order& order :
         {order::flush(1), order::durable(read_of()), order::durable(compare_with(2)),
          order::durable(order::copy(1, {{8}}, 0)), order::durable(order::write_zeroes(1, {}))}) {
        ASSERT_TRUE(ok(rival.io(write_of(2))));
        ASSERT_FALSE(disk.is_stable(0, 512));
        EXPECT_TRUE(ok(client.io(order)));
        EXPECT_TRUE(disk.is_stable(0, 512)) << int{order.command.opcode};
    }
}

TEST_F(Blocks, AFailedFlushLastsUntilTheDiskIsReopened) {
    disk.fail(Operation::flush);
    EXPECT_TRUE(is(client.io(order::flush(1)), status::write_fault));
    EXPECT_TRUE(is(rival.io(order::flush(1)), status::write_fault));
    EXPECT_TRUE(is(rival.io(order::durable(write_of(1))), status::write_fault));
    EXPECT_TRUE(ok(rival.io(write_of(1))));
    world.namespace_settings(1).disk = disk.open();
    world.apply();
    EXPECT_TRUE(ok(client.io(order::flush(1))));
}

TEST_F(Blocks, OtherDiskErrorsMayBeRetriedAndPass) {
    using storage::Outcome;
    for (const auto& [outcome, expected] : {std::pair{Outcome::failed, status::write_fault},
                                            {Outcome::no_space, status::capacity_exceeded},
                                            {Outcome::gone, status::path_error}}) {
        disk.fail(Operation::write, outcome);
        EXPECT_TRUE(is(client.io(write_of(1)), expected));
        EXPECT_TRUE(ok(client.io(write_of(1))));
    }
}

TEST_F(Blocks, NeverShowWhatAnotherCommandLeftInABuffer) {
    disk.reports_zeroes = true;
    for (const Order& read : {read_of({8, 8}), order::durable(read_of({8, 8}))}) {
        ASSERT_TRUE(ok(client.io(write_of(7, {0, 8}))));
        EXPECT_TRUE(brought(client.io(read), 0));
    }
    EXPECT_TRUE(ok(client.io(compare_with(0, {8, 8}))));
    EXPECT_TRUE(ok(client.io(order::copy(1, {{0, 4}, {8, 4}}, 16))));
    EXPECT_TRUE(holds(disk, {20, 4}, 0));
}

TEST_F(Blocks, AWriteThatItsHostGaveUpOnDoesNotLandOverANewerOne) {
    disk.stall_next(Operation::write);
    client.start_io(write_of(1));
    world.settle();
    client.start_io(in_capsule(write_of(2)));
    world.settle();
    client.controller().close();

    Pending newer = rival.start_io(write_of(3));
    EXPECT_TRUE(ok(rival.io(write_of(4, {8}))));
    world.advance(5s);
    EXPECT_FALSE(newer.ended());
    disk.stall(false);
    EXPECT_TRUE(ok(newer.wait()));
    world.settle();
    EXPECT_TRUE(holds(disk, {}, 3));
    EXPECT_EQ(disk.history().size(), 3);  // the write that was only waiting never ran
}

TEST_F(Blocks, CompareFindsOneWrongByteAnywhere) {
    ASSERT_TRUE(ok(client.io(write_of(5, {0, 2048}))));
    EXPECT_TRUE(ok(client.io(compare_with(5, {0, 2048}))));
    EXPECT_TRUE(ok(client.io(in_capsule(compare_with(5)))));
    for (const size_t at : {size_t{0}, 128 * KiB, MiB - 1}) {
        Order compare = compare_with(5, {0, 2048});
        compare.data[at] = {};
        EXPECT_TRUE(is(client.io(compare), status::compare_failed)) << at;
    }
}

TEST_F(Blocks, VerifyReadsEveryBlock) {
    EXPECT_TRUE(ok(client.io(order::verify(1, {0, 8192}))));
    uint64_t read = 0;
    for (const storage::Io& io : disk.history()) read += io.length;
    EXPECT_EQ(read, 4 * MiB);
    disk.fail(Operation::read, storage::Outcome::failed, disk.history().size());
    EXPECT_TRUE(is(client.io(order::verify(1, {0, 8192})), status::read_error));
}

TEST_F(Blocks, CopyJoinsManyRangesWithOrWithoutTheDisksHelp) {
    std::vector<Extent> sources{{1024, 600}};
    ASSERT_TRUE(ok(client.io(write_of(200, sources[0]))));
    for (uint8_t index = 1; index < 128; ++index) {
        ASSERT_TRUE(ok(client.io(write_of(index, sources.emplace_back(Extent{1000U - 3 * index, 2})))));
    }
    for (const uint64_t destination : {2048, 4096}) {
        disk.offloads_copy = destination == 4096;
        EXPECT_TRUE(ok(client.io(order::copy(1, sources, destination))));
        EXPECT_EQ(disk.history().back().operation, disk.offloads_copy ? Operation::copy : Operation::write);
        EXPECT_TRUE(holds(disk, {destination, 600}, 200));
        for (uint8_t index = 1; index < 128; ++index) {
            EXPECT_TRUE(holds(disk, {destination + 598 + 2 * index, 2}, index));
        }
        EXPECT_TRUE(holds(disk, {destination + 854, 1}, 0));
    }
}

TEST_F(Blocks, CopySaysWhatItCannotDoAndHowFarItCame) {
    EXPECT_TRUE(is(client.io(order::copy(1, std::vector<Extent>(129), 512)), status::size_limit_exceeded));
    EXPECT_TRUE(is(client.io(order::copy(1, {{0, 8}}, 7)), status::overlapping_ranges));
    disk.fail(Operation::write, storage::Outcome::no_space, 3);
    const Answer answer = client.io(order::copy(1, {{0}, {2}, {4}, {6}}, 512));
    EXPECT_TRUE(is(answer, status::capacity_exceeded));
    EXPECT_EQ(answer.result(), 2);
}

TEST_F(Blocks, WriteProtectionWaitsForWritesAndHoldsForEveryHost) {
    const auto store = std::make_shared<ModelStore>();
    world.namespace_settings(1).store = store;
    world.apply();
    disk.stall_next(Operation::write);
    Pending early = rival.start_io(write_of(1));
    world.settle();
    Pending protect = client.start_admin(order::set_feature(NVME_FEAT_FID_WRITE_PROTECT, 1, 1));
    world.settle();
    EXPECT_FALSE(protect.ended());
    disk.stall(false);
    EXPECT_TRUE(ok(protect.wait()));
    EXPECT_TRUE(disk.is_stable(0, 512) && store->saved().write_protected);
    EXPECT_TRUE(ok(early.wait()));

    for (const Order& order : {write_of(2), order::write_zeroes(1, {}), order::deallocate(1, {{0, 8}}),
                               order::copy(1, {{8}}, 0)}) {
        EXPECT_TRUE(is(rival.io(order), status::write_protected)) << int{order.command.opcode};
    }
    EXPECT_TRUE(is(fuse(compare_with(1), write_of(2)).first.wait(), status::write_protected));
    EXPECT_TRUE(brought(rival.io(read_of()), 1));
    EXPECT_TRUE(ok(rival.io(order::flush(1))));
    EXPECT_EQ(rival.admin(order::identify(NVME_IDENTIFY_CNS_NS, 1)).as<nvme_id_ns>().nsattr, 1);

    EXPECT_TRUE(ok(rival.admin(order::set_feature(NVME_FEAT_FID_WRITE_PROTECT, 0, 1))));
    EXPECT_TRUE(ok(client.io(write_of(2))));
}

TEST_F(Blocks, AHostCannotLiftTheAdministratorsProtection) {
    world.namespace_settings(1).read_only = true;
    world.apply();
    client.admin(order::set_feature(NVME_FEAT_FID_WRITE_PROTECT, 0, 1));
    EXPECT_TRUE(is(client.io(write_of(1)), status::write_protected));
}

// Fused Compare and Write

TEST_F(Blocks, AFusedPairWritesOnlyAfterAMatchHoweverItsDataTravels) {
    uint8_t value = 0;
    for (const Carriage first : {Carriage::keyed, Carriage::in_capsule}) {
        for (const Carriage second : {Carriage::keyed, Carriage::in_capsule}) {
            const auto attempt = [&](uint8_t expected) {
                Order compare = compare_with(expected);
                Order write = write_of(expected + 1);
                compare.carriage = first;
                write.carriage = second;
                return fuse(compare, write);
            };
            auto [match, written] = attempt(value++);
            EXPECT_TRUE(ok(match.wait()));
            EXPECT_TRUE(ok(written.wait()));
            auto [mismatch, unwritten] = attempt(99);
            EXPECT_TRUE(is(mismatch.wait(), status::compare_failed));
            EXPECT_TRUE(is(unwritten.wait(), status::fused_failed));
            EXPECT_TRUE(holds(disk, {}, value));
        }
    }
}

TEST_F(Blocks, FusedPairsStayPairedAmongOtherTransfers) {
    std::vector<Pending> all;
    for (uint8_t index = 1; index <= 30; ++index) {
        const Extent block{8U * index};
        const bool write_comes_first = index % 2;
        all.push_back(client.start_io(write_of(index, {1024U + 64 * index, 64})));
        auto [compare, write] = write_comes_first
                                    ? fuse(compare_with(0, block), in_capsule(write_of(index, block)))
                                    : fuse(in_capsule(compare_with(0, block)), write_of(index, block));
        all.insert(all.end(), {compare, write});
    }
    for (Pending& command : all) EXPECT_TRUE(ok(command.wait()));
    for (uint8_t index = 1; index <= 30; ++index) EXPECT_TRUE(holds(disk, {8U * index}, index));
}

TEST_F(Blocks, NothingComesBetweenAFusedCompareAndItsWrite) {
    for (const Order& intruder : {write_of(0), order::write_zeroes(1, {}), order::deallocate(1, {{0, 8}}),
                                  order::copy(1, {{8}}, 0)}) {
        disk.stall_next(Operation::read);
        auto [compare, write] = fuse(compare_with(0), write_of(1));
        world.settle();
        Pending other = rival.start_io(intruder);
        world.settle();
        EXPECT_FALSE(other.ended()) << int{intruder.command.opcode};
        disk.stall(false);
        EXPECT_TRUE(ok(write.wait()));
        EXPECT_TRUE(ok(other.wait()));
        EXPECT_TRUE(holds(disk, {}, 0));
    }
}

TEST_F(Blocks, ABrokenFusedPairChangesNothing) {
    const auto marked = [](Order order, uint8_t flag) {
        order.command.flags |= flag;
        return order;
    };
    ASSERT_TRUE(ok(client.io(read_of())));  // so that the next plain command could take the fast path
    Pending lonely = client.start_io(marked(compare_with(0), spec::fuse_first));
    EXPECT_TRUE(ok(client.io(read_of())));
    EXPECT_TRUE(is(lonely.wait(), status::fused_missing));
    EXPECT_TRUE(is(client.io(marked(write_of(1), spec::fuse_second)), status::fused_missing));

    const auto expect_refusal = [&](const Order& first, const Order& second, Status expected) {
        auto [compare, write] = fuse(first, second);
        EXPECT_TRUE(is(compare.wait(), expected));
        EXPECT_TRUE(is(write.wait(), status::fused_failed));
    };
    expect_refusal(compare_with(0), write_of(1, {1}), status::invalid_field);
    expect_refusal(read_of(), write_of(1), status::invalid_field);
    expect_refusal(compare_with(0, {0, 2}), write_of(1, {0, 2}), status::atomic_unit_exceeded);
    disk.fail(Operation::read);
    expect_refusal(compare_with(0), write_of(1), status::read_error);
    EXPECT_TRUE(holds(disk, {0, 2}, 0));
}

/// Three hosts race to increment the number in block 0. Each tries from the highest value that any has
/// written, so if two won the same race, the wins would outnumber the counter.
class Counter : public Served {
protected:
    struct Racer {
        Racer(World& world, unsigned host)
            : client(world, options_of(host)), blocks(client.controller().device(), 2, 512) {}

        Client client;
        host::BufferPool blocks;
    };

    void start(uint64_t increments) {
        goal = increments;
        for (unsigned host = 0; host < 3; ++host) racers.emplace_back(world, host);
        for (Racer& racer : racers) attempt(racer);
    }

    void attempt(Racer& racer) {
        const uint64_t next = highest + 1;
        std::memcpy(racer.blocks[0].bytes().data(), &highest, sizeof highest);
        std::memcpy(racer.blocks[1].bytes().data(), &next, sizeof next);
        const auto done = [this, &racer, next](const host::Reply& reply) {
            if (reply.ok()) highest = std::max(highest, next);
            ++(reply.ok() ? wins : reply.status() == status::fused_failed ? losses : errors);
            if (!finished()) attempt(racer);
        };
        racer.client.controller().io(0).submit_fused(
            {host::command::blocks(nvme_cmd_compare, 1, 0, 1), racer.blocks[0]},
            {host::command::blocks(nvme_cmd_write, 1, 0, 1), racer.blocks[1], done});
    }

    bool finished() const { return wins >= goal || errors || losses > 10 * goal; }

    void expect_none_lost() {
        world.settle();
        uint64_t counter = 0;
        std::memcpy(&counter, disk.contents().data(), sizeof counter);
        EXPECT_GE(wins, goal);
        EXPECT_EQ(counter, wins);
        EXPECT_GT(losses, goal / 2) << "they hardly raced";
        EXPECT_EQ(errors, 0);
    }

    std::deque<Racer> racers;
    uint64_t goal = 0;
    uint64_t highest = 0;
    uint64_t wins = 0;
    uint64_t losses = 0;
    uint64_t errors = 0;
};

TEST_F(Counter, LosesNoIncrementInASeededOrder) {
    start(1000);
    expect_none_lost();
}

using scale_counter = Counter;

TEST_F(scale_counter, LosesNoneOfAHundredThousandIncrements) {
    start(100'000);
    // Turns in a fixed order, as the seeded one pays for system calls. The disk still picks its own.
    for (bool worked = true; worked;) {
        worked = world.hosts().poller().turn();
        worked |= world.fabric().settle();
        for (const size_t index : {wins % 2, 1 - wins % 2}) worked |= world.io_loop(index).poller().turn();
        worked |= disk.step();
    }
    expect_none_lost();
}

}  // namespace
}  // namespace nvmeofd::sim
