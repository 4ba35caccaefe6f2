#include "tests/sim/target/rig.hpp"

// Failures around the target, and too little memory. The pollers have the smallest cap there is.
namespace nvmeofd::sim {
namespace {

class Pressure : public Served {
protected:
    static constexpr Extent largest{0, MiB / 512};

    Pressure() : Served(WorldOptions{.io_pollers = 1}), other_disk(world.add_namespace(2)) { world.apply(); }

    /// Large and small commands on a namespace work, and wait for no timer.
    void expect_service(Client& client, uint32_t nsid) {
        const Time start = world.clock().now();
        EXPECT_TRUE(ok(client.io(write_of(7, largest, nsid))));
        EXPECT_TRUE(ok(client.io(in_capsule(write_of(7, {0, 8}, nsid)))));
        EXPECT_TRUE(brought(client.io(read_of({0, 8}, nsid)), 7));
        EXPECT_TRUE(ok(client.io(order::verify(nsid, largest))));
        EXPECT_TRUE(ok(client.admin(order::get_log(NVME_LOG_LID_SMART, 512))));
        EXPECT_EQ(world.clock().now(), start);
        EXPECT_LE(world.report().buffers.at(0).allocated, 16 * MiB);
    }

    /// More than there are buffers and receives for, on namespace 1.
    static void swamp(Client& client) {
        for (uint64_t index = 0; index < 80; ++index) {
            client.start_io(in_capsule(write_of(1, {8 * index, 8})), 0);
            client.start_io(index % 4 ? read_of({0, 64}) : read_of(largest), 1);
            client.start_io(index % 4 ? order::verify(1, {}) : write_of(1, largest), 2);
        }
    }

    ModelDisk& other_disk;
};

TEST_F(Pressure, AHungDiskLeavesOthersTheirShareThroughReconnects) {
    Client neighbour(world, options_of(1));
    Client victim(world, with_queues(0, 3, 100));
    disk.stall();
    for (int round = 0; round < 4; ++round) {
        ASSERT_TRUE(victim.connect());
        swamp(victim);
        world.advance(1s);
        expect_service(neighbour, 2);
        expect_service(victim, 2);
        EXPECT_TRUE(Client(world, for_discovery(2)).ready());
        world.advance(30s);
        EXPECT_FALSE(victim.ready());  // its commands have timed out
    }
    disk.stall(false);
    ASSERT_TRUE(victim.connect());
    expect_service(victim, 1);
}

TEST_F(Pressure, ASilentHostLeavesOthersOfItsDiskTheirShare) {
    Client neighbour(world, options_of(1));
    Client silent(world, with_queues(0, 1, 100));
    disk.stall();
    for (int count = 0; count < 40; ++count) silent.start_io(read_of(largest));
    world.settle();
    world.pause(connections_of(world, 0).at(1));
    disk.stall(false);
    world.settle();
    expect_service(neighbour, 1);
    expect_service(neighbour, 2);
    world.pause(connections_of(world, 0).at(1), false);
}

TEST_F(Pressure, AVanishedHostLeavesNothingBehindAfterItsKeepAliveTime) {
    Client neighbour(world, options_of(1));
    const Census before = world.fabric().census();
    const std::vector<size_t> receives = world.fabric().shared_receives(target_device(1));
    {
        Client vanishing(world, with_queues(0, 3, 100));
        swamp(vanishing);
        world.run_until([&] { return disk.history().size() > 60; });
        for (const uint32_t connection : connections_of(world, 0)) world.black_hole(connection);
    }
    world.advance(4s);
    EXPECT_EQ(world.target().controllers().size(), 2);
    world.advance(5s);
    EXPECT_EQ(world.target().controllers().size(), 1);
    EXPECT_EQ(ended(CloseCode::keep_alive_expired), 4);
    for (const target::Usage& usage : world.usage()) EXPECT_EQ(usage.activity.in_flight, 0);

    world.advance(15s);  // for the buffer pool to shrink
    EXPECT_EQ(world.fabric().census(), before);
    EXPECT_EQ(world.fabric().shared_receives(target_device(1)), receives);
    expect_service(neighbour, 1);
}

TEST_F(Pressure, NoQueueStarvesOrFails) {
    constexpr uint64_t commands = 32;  // 32 MiB at once from each large queue
    std::deque<Client> clients;
    std::vector<Stream> streams;
    for (unsigned host = 0; host < most_hosts; ++host) clients.emplace_back(world, with_queues(host, 2));
    for (unsigned host = 0; host < most_hosts; ++host) {
        for (const uint32_t nsid : {1, 2}) {
            const Order order =
                host == 0 ? write_of(1, largest, nsid) : read_of(host < 6 ? largest : Extent{0, 8}, nsid);
            streams.emplace_back(world, clients[host].controller().io(nsid - 1), order, host ? 8 : commands,
                                 commands);
        }
    }
    const auto large_done = [&] {
        uint64_t sum = 0;
        for (const Stream& stream : std::span(streams).first(12)) sum += stream.succeeded();
        return sum;
    };
    ASSERT_TRUE(world.run_until([&] { return large_done() >= 12 * commands / 2; }));
    for (const Stream& stream : streams) EXPECT_GE(stream.succeeded(), commands / 8);
    world.settle();
    for (const Stream& stream : streams) EXPECT_EQ(stream.succeeded(), commands);

    uint64_t waits = 0;
    for (const target::Usage& usage : world.usage()) waits += usage.activity.buffer_waits;
    EXPECT_GT(waits, 6 * commands);
    EXPECT_LE(world.report().buffers.at(0).allocated, 16 * MiB);
}

TEST_F(Pressure, CommandsGoOnWhenThePoolCannotGrow) {
    Client client(world);
    const Stream reads(world, client.controller().io(0), read_of(largest), 16, 16);
    for (unsigned attempt = 1; attempt <= 8; ++attempt) {  // it tries again with less
        world.fabric().fail(Fault::register_memory, attempt, target_device(1));
    }
    world.settle();
    EXPECT_EQ(reads.succeeded(), 16);
    EXPECT_EQ(logged("commands wait for buffers"), 1);
}

TEST_F(Pressure, RemovingANamespaceWhoseDiskIsSlowDisturbsNobody) {
    Client client(world);
    disk.stall();
    Pending on_disk = client.start_io(write_of(1));
    world.settle();
    Pending waiting = client.start_io(write_of(2));
    world.settle();
    world.subsystem().namespaces.erase(world.subsystem().namespaces.begin());
    world.apply();
    EXPECT_TRUE(is(waiting.wait(), status::path_error));
    world.advance(10s);
    expect_service(client, 2);
    EXPECT_TRUE(disk.is_open());

    disk.stall(false);
    EXPECT_TRUE(ok(on_disk.wait()));
    world.advance(1s);
    EXPECT_FALSE(disk.is_open());
}

TEST_F(Pressure, AListenerIsMadeAgainAfterABondsFailover) {
    Client moved(world);
    Client elsewhere(world, options_of(1, 2));
    world.fabric().change_address(target_device(1));
    world.settle();
    EXPECT_FALSE(moved.ready());
    EXPECT_EQ(logged("listening on 10.0.1.1:4420"), 2);
    ASSERT_TRUE(moved.connect());
    expect_service(moved, 1);
    expect_service(elsewhere, 1);
}

TEST_F(Pressure, AListenerReturnsWithItsDevice) {
    Client client(world, with_queues(0, 3, 100));
    swamp(client);
    world.run_until([&] { return disk.history().size() > 60; });
    world.fabric().remove_device(target_device(1));
    world.advance(1s);
    EXPECT_FALSE(world.report().listeners.at(0).listening);
    EXPECT_TRUE(world.target().controllers().empty());
    world.fabric().restore_device(target_device(1));
    world.advance(1s);
    ASSERT_TRUE(client.connect());
    expect_service(client, 1);
}

}  // namespace
}  // namespace nvmeofd::sim
