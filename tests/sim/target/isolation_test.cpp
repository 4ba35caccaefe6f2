#include "core/storage/engine.hpp"
#include "nvmf/auth/exchange.hpp"
#include "tests/sim/target/rig.hpp"

// What is stuck, however large or numerous, must not stop what is not.
namespace nvmeofd::sim {
namespace {

/// A disk of any size without contents, for any number of namespaces. It holds the operations that
/// `hangs` picks until resume().
class HangingDisk final : public storage::Disk {
public:
    std::unique_ptr<storage::Channel> attach(storage::Engine& engine) override {
        return std::make_unique<Channel>(*this, engine);
    }
    storage::Geometry measure() override { return {}; }
    void sync() override {}

    size_t held() const { return held_.size(); }

    void resume() {
        hangs = {};
        for (const auto& [engine, io] : std::exchange(held_, {})) complete(*engine, *io);
    }

    std::function<bool(const storage::Io&)> hangs;

private:
    struct Channel final : storage::Channel {
        Channel(HangingDisk& disk, storage::Engine& engine) : disk(disk), engine(engine) {}

        void submit(storage::Io& io) override {
            if (!disk.hangs || !disk.hangs(io)) return complete(engine, io);
            disk.held_.emplace_back(&engine, &io);
        }

        HangingDisk& disk;
        storage::Engine& engine;
    };

    static void complete(storage::Engine& engine, storage::Io& io) {
        engine.poller().post([&engine, &io] { engine.complete(io, storage::Outcome::done); });
    }

    std::vector<std::pair<storage::Engine*, storage::Io*>> held_;
};

/// Namespace 1 is healthy, and those from 2 on are on the hanging disk. The cap is the smallest there is.
class Isolation : public Served {
protected:
    static constexpr Extent largest{0, MiB / 512};
    static constexpr uint32_t namespaces_of_each_host = 125;

    Isolation() : Served(WorldOptions{.io_pollers = 1}) {}
    ~Isolation() override { array->resume(); }

    void add_namespaces(uint32_t count, uint64_t bytes, uint32_t first = 2) {
        for (uint32_t nsid = first; nsid < first + count; ++nsid) {
            world.subsystem().namespaces.push_back({.nsid = nsid,
                                                    .identity = world.random().make<target::Identity>(),
                                                    .geometry = {.size = bytes},
                                                    .disk = array});
        }
        world.apply();
    }

    /// Every host sends one command to each of the hanging namespaces, on its second queue.
    void start_a_thousand(const std::function<Order(uint32_t nsid)>& order_for) {
        add_namespaces(namespaces_of_each_host, GiB);
        for (unsigned host = 0; host < most_hosts; ++host)
            clients.emplace_back(world, with_queues(host, 2, 128));
        for (Client& client : clients) {
            for (uint32_t index = 0; index < namespaces_of_each_host; ++index)
                stuck.push_back(client.start_io(order_for(2 + index), 1));
        }
        world.advance(2s);
    }

    /// Every kind of command works on namespace 1, and a second is enough for all of them.
    void expect_service(Client& client) {
        const Time start = world.clock().now();
        for (uint8_t round = 1; round <= 10; ++round) {
            ASSERT_TRUE(ok(client.io(write_of(round, largest))));
            ASSERT_TRUE(brought(client.io(read_of(largest)), round));
            ASSERT_TRUE(brought(client.io(order::durable(read_of({3, 1}))), round));
        }
        EXPECT_TRUE(ok(client.io(order::compare(1, 0, filled(MiB, 10)))));
        auto fused = Pending::fused(world, client.controller().io(0), order::compare(1, 0, filled(512, 10)),
                                    write_of(11));
        EXPECT_TRUE(ok(fused.second.wait()));
        EXPECT_TRUE(ok(client.io(order::copy(1, {{0, 1}}, 4096))));
        EXPECT_TRUE(holds(disk, {4096, 1}, 11));
        EXPECT_TRUE(ok(client.io(order::deallocate(1, {{4096, 1}}))));
        EXPECT_TRUE(ok(client.io(order::report_reservations(1))));
        EXPECT_LT(world.clock().now() - start, 1s);
        EXPECT_LE(world.report().buffers.at(0).allocated, 16 * MiB);
    }

    /// Host 0's Read on namespace 1, whose probe stalls. Meanwhile that host's share of the reserve sticks.
    Pending start_probe_and_use_up_the_reserve() {
        constexpr uint32_t spare = 200;
        array->hangs = [](const storage::Io&) { return true; };
        start_a_thousand([](uint32_t nsid) { return read_of({0, 128}, nsid); });
        add_namespaces(1, GiB, spare);
        disk.stall();
        Pending probing = clients[0].start_io(read_of(largest));
        world.advance(1s);
        EXPECT_EQ(disk.in_flight(), 1);

        array->hangs = [](const storage::Io& io) { return io.length > 512; };
        const size_t held = array->held();
        clients[0].start_io(read_of(largest, spare));
        world.advance(1s);
        EXPECT_EQ(array->held(), held + 1);
        return probing;
    }

    void expect_all_to_end_well() {
        array->resume();
        for (Pending& command : stuck) ASSERT_TRUE(ok(command.wait()));
    }

    /// The commands arrive, and then nothing more gets through that connection.
    void send_and_fall_silent(Loop& loop, uint32_t connection, const std::function<void()>& send) {
        loop.hold();
        send();
        world.settle();
        world.pause(connection);
        loop.hold(false);
        world.settle();
    }

    std::shared_ptr<HangingDisk> array = std::make_shared<HangingDisk>();
    std::deque<Client> clients;
    std::vector<Pending> stuck;
};

/// The pool is too small for a reserve, and the hung disk has all of it.
TEST_F(Isolation, AFailedRegistrationDelaysOthersOnlyUntilTheNextAttempt) {
    add_namespaces(1, GiB);
    array->hangs = [](const storage::Io&) { return true; };
    Client& client = clients.emplace_back(world, with_queues(0, 2));
    for (unsigned attempt = 1; attempt <= 8; ++attempt)  // it tries again with less
        world.fabric().fail(Fault::register_memory, attempt, target_device(1));
    for (int count = 0; count < 8; ++count) stuck.push_back(client.start_io(read_of(largest, 2), 1));
    world.settle();
    world.fabric().cancel_faults();

    Pending other = client.start_io(read_of(largest));
    world.settle();
    EXPECT_FALSE(other.ended());
    world.advance(1s);
    world.settle();
    ASSERT_TRUE(other.ended());
    EXPECT_TRUE(ok(other.wait()));
    expect_all_to_end_well();
}

TEST_F(Isolation, AThousandPairsWithHungReadsLeaveOthersServed) {
    array->hangs = [](const storage::Io&) { return true; };
    start_a_thousand([](uint32_t nsid) { return read_of({0, 128}, nsid); });
    expect_service(clients.front());
    expect_service(clients.back());

    BareQueue admin(world);
    const auto controller = static_cast<uint16_t>(admin.connect().result());
    ASSERT_TRUE(ok(admin.enable()));
    const Time start = world.clock().now();
    EXPECT_TRUE(ok(BareQueue(world, {route_of(0, 1), 1, controller}).connect()));
    EXPECT_EQ(world.clock().now(), start);
    expect_all_to_end_well();
}

// As a full thin pool or a frozen filesystem does.
TEST_F(Isolation, AThousandPairsWhoseWritesAloneHangLeaveOthersServed) {
    array->hangs = [](const storage::Io& io) { return io.operation != Operation::read; };
    uint64_t block = 0;
    start_a_thousand([&](uint32_t nsid) { return write_of(1, {block += 128, 128}, nsid); });
    expect_service(clients.front());
    expect_all_to_end_well();
}

TEST_F(Isolation, AWriteThatTestsItsDiskChangesNothingUntilItsDataHasCome) {
    array->hangs = [](const storage::Io&) { return true; };
    start_a_thousand([](uint32_t nsid) { return read_of({0, 128}, nsid); });
    std::ranges::fill(disk.contents(), std::byte{5});
    disk.stall_next(Operation::write);
    Pending abandoned = clients[0].start_io(write_of(6, largest));
    ASSERT_TRUE(world.run_until([&] { return !disk.history().empty() && disk.in_flight() == 1; }, 5s));
    clients[0].controller().close();
    Pending newer = clients[1].start_io(in_capsule(write_of(7)));
    world.advance(1s);
    disk.stall(false);
    EXPECT_TRUE(ok(newer.wait()));
    world.advance(1s);
    EXPECT_TRUE(holds(disk, {}, 7));
    EXPECT_TRUE(holds(disk, {1, 8191}, 5));
}

TEST_F(Isolation, AWriteDoesNotFailBecauseItsBlocksCannotBeRead) {
    array->hangs = [](const storage::Io&) { return true; };
    start_a_thousand([](uint32_t nsid) { return read_of({0, 128}, nsid); });
    disk.fail(Operation::read);
    EXPECT_TRUE(ok(clients[0].io(write_of(6, largest))));
    EXPECT_TRUE(holds(disk, largest, 6));
}

TEST_F(Isolation, AProbeDoesNotKeepADiskThatWasTakenAway) {
    Pending probing = start_probe_and_use_up_the_reserve();
    world.namespace_settings(1).disk = nullptr;
    world.apply();
    disk.stall(false);
    world.advance(1s);
    EXPECT_FALSE(disk.is_open());
    ASSERT_TRUE(probing.ended());
    EXPECT_TRUE(is(probing.wait(), status::path_error));
}

TEST_F(Isolation, AProbeThatFailsDoesNotKeepTheCommandOfAClosedQueue) {
    start_probe_and_use_up_the_reserve();
    clients[0].controller().close();
    world.advance(1s);
    disk.fail(Operation::read);
    disk.stall(false);
    world.advance(1s);
    uint64_t in_flight = 0;
    for (const target::Usage& usage : world.usage()) {
        if (usage.nsid == 1) in_flight += usage.activity.in_flight;
    }
    EXPECT_EQ(in_flight, 0);
}

// The block that a probe has read goes back only if the Write itself still could.
TEST_F(Isolation, AProbeWritesNothingOnceItsHostMayNotWrite) {
    array->hangs = [](const storage::Io&) { return true; };
    start_a_thousand([](uint32_t nsid) { return read_of({0, 128}, nsid); });
    const auto expect_refusal = [&](Status refusal, const std::function<void()>& change) {
        disk.stall_next(Operation::read);
        Pending write = clients[0].start_io(write_of(6, largest));
        world.advance(1s);
        ASSERT_EQ(disk.in_flight(), 1);
        change();
        disk.stall(false);
        EXPECT_TRUE(is(write.wait(), refusal));
        for (const storage::Io& io : disk.history()) EXPECT_TRUE(io.operation == Operation::read);
    };
    const auto set_read_only = [&](bool read_only) {
        world.namespace_settings(1).read_only = read_only;
        world.apply();
    };
    expect_refusal(status::write_protected, [&] { set_read_only(true); });
    set_read_only(false);
    expect_refusal(status::reservation_conflict, [&] {
        clients[1].io(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 5));
        EXPECT_TRUE(ok(
            clients[1].io(order::acquire(1, NVME_RESERVATION_RACQA_ACQUIRE, NVME_RESERVATION_RTYPE_WE, 5))));
    });
}

TEST_F(Isolation, ASilentHostWithManyNamespacesLeavesOthersServed) {
    add_namespaces(namespaces_of_each_host, GiB);
    Client neighbour(world, options_of(1));
    Client silent(world, with_queues(0, 1, 128));
    array->hangs = [](const storage::Io&) { return true; };
    for (uint32_t index = 0; index < namespaces_of_each_host; ++index)
        silent.start_io(read_of(largest, 2 + index));
    world.settle();
    const uint32_t connection = connections_of(world, 0).at(1);
    world.pause(connection);
    array->resume();
    world.advance(2s);
    expect_service(neighbour);
    world.pause(connection, false);
}

TEST_F(Isolation, AThousandPairsOfSilentHostsLeaveOthersServed) {
    constexpr unsigned silent_hosts = most_hosts - 1;
    constexpr uint32_t namespaces = 1000 / silent_hosts + 1;
    add_namespaces(namespaces, GiB);
    Client neighbour(world, options_of(silent_hosts));
    for (unsigned host = 0; host < silent_hosts; ++host)
        clients.emplace_back(world, with_queues(host, 2, 128));
    const auto set_silent = [&](bool silent) {
        for (unsigned host = 0; host < silent_hosts; ++host) {
            for (const uint32_t connection : connections_of(world, host)) world.pause(connection, silent);
        }
    };
    array->hangs = [](const storage::Io&) { return true; };
    for (Client& client : clients) {
        for (uint32_t index = 0; index < namespaces; ++index)
            stuck.push_back(client.start_io(read_of({0, 128}, 2 + index), index % 2));
    }
    world.settle();
    set_silent(true);
    array->resume();
    world.advance(2s);
    expect_service(neighbour);
    set_silent(false);
    expect_all_to_end_well();
}

TEST_F(Isolation, OnePeerWithManyConnectionsHoldsUpNobodysConnect) {
    std::deque<BareQueue> queues;
    for (unsigned count = 0; count < 340; ++count) {
        BareQueue& queue = queues.emplace_back(world);
        if (!queue.connect(0, std::string(spec::discovery_nqn)).ok() || !queue.enable().ok()) break;
        send_and_fall_silent(world.admin_loop(), connections_of(world, 0).back(), [&] {
            queue.start(order::get_log(NVME_LOG_LID_DISCOVER, count < 60 ? MiB : 64 * KiB));
        });
    }
    EXPECT_EQ(queues.size(), 340);
    const Time start = world.clock().now();
    Client other(world, options_of(1));
    ASSERT_TRUE(other.ready());
    EXPECT_TRUE(ok(other.admin(order::get_log(NVME_LOG_LID_ANA, MiB))));
    EXPECT_TRUE(ok(BareQueue(world).connect()));
    EXPECT_EQ(world.clock().now(), start);
}

TEST_F(Isolation, OnePeersKeyExchangesDoNotTakeEveryPlace) {
    for (const unsigned host : {0, 1}) world.subsystem().hosts[host_nqn(host)] = some_credentials();
    world.apply();
    world.workers().hold();
    std::deque<BareQueue> queues;
    std::vector<unsigned> answered;
    for (const unsigned host : {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}) {
        BareQueue& queue = queues.emplace_back(world, host::QueueOptions{.route = route_of(host, 1)});
        queue.connect(host);
        const auth::Message message =
            auth::HostExchange(some_credentials(), host_nqn(host), subsystem_nqn, world.random()).start();
        submit(world, queue.queue(), {host::command::authentication_send(message.size()), message},
               [&answered, host](const Answer&) { answered.push_back(host); });
        world.settle();
    }

    // With the poller held, only those run that had a place already.
    world.admin_loop().hold();
    world.workers().hold(false);
    world.settle();
    world.workers().hold();
    world.admin_loop().hold(false);
    world.settle();
    EXPECT_EQ(std::ranges::count(answered, 1), 1);
    world.workers().hold(false);
    world.settle();
    EXPECT_EQ(answered.size(), queues.size());
}

TEST_F(Isolation, ALargeCommandThatHangsHoldsUpOnlyTheWritesThatItOverlaps) {
    constexpr uint64_t gib = GiB / 512;
    constexpr uint64_t once_round_the_gate = 4093 * 256;
    add_namespaces(1, 64 * GiB);
    Client client(world);
    std::vector<Extent> scattered;
    for (uint64_t index = 0; index < 255; ++index) scattered.push_back({index * 8192, 4096});

    for (const Order& large : {order::deallocate(2, {{0, gib}}), order::deallocate(2, scattered),
                               order::write_zeroes(2, {0, 65536}), order::copy(2, {{60 * gib, 65535}}, 0)}) {
        SCOPED_TRACE(int{large.command.opcode});
        array->hangs = [](const storage::Io& io) { return io.operation != Operation::write; };
        Pending hung = client.start_io(large);
        world.settle();
        ASSERT_EQ(array->held(), 1);
        Pending overlapping = client.start_io(write_of(1, {2048, 8}, 2));
        std::vector<Pending> elsewhere;
        for (const uint64_t block : {gib, 2 * gib, 4 * once_round_the_gate, 5 * once_round_the_gate + 2048})
            elsewhere.push_back(client.start_io(write_of(1, {block, 2048}, 2)));
        world.settle();
        for (const Pending& write : elsewhere) EXPECT_TRUE(write.ended());
        EXPECT_FALSE(overlapping.ended());
        array->resume();
        EXPECT_TRUE(ok(hung.wait()));
        EXPECT_TRUE(ok(overlapping.wait()));
    }
}

}  // namespace
}  // namespace nvmeofd::sim
