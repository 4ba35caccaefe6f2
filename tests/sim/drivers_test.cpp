// The target and the initiator on each row of the driver table.

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "tests/sim/harness/client.hpp"

namespace nvmeofd::sim {

void PrintTo(const Profile& profile, std::ostream* out) {
    *out << profile.name;
}

namespace {

using namespace std::chrono_literals;

WorldOptions nic_of(const Profile& profile, const rdma::Overrides& overrides = {}) {
    WorldOptions options{.profiles = {profile, profile}, .io_pollers = 1};
    options.transport.drivers = {overrides, rdma::Version{profile.rdma_core, 0}};
    return options;
}

struct Server : World {
    explicit Server(const WorldOptions& options) : World(options) {
        add_namespace(1);
        apply();
    }

    Counters counters() { return fabric().counters(target_device(1)); }
    size_t logged(std::string_view text) const {
        return std::ranges::count_if(log(),
                                     [&](const std::string& line) { return line.find(text) != line.npos; });
    }
};

Order carried(Carriage carriage, Order order) {
    order.carriage = carriage;
    return order;
}

/// Whether one host's commands all succeed while others come and go on the same poller.
bool serves_while_others_leave(Server& server) {
    Client steady(server);
    for (unsigned round = 0; round < 12; ++round) {
        Client leaving(server, options_of(1));
        if (!steady.ready() || !leaving.ready()) return false;
        leaving.controller().io(0).close();
        std::vector<Pending> reads;
        for (unsigned count = 0; count < 100; ++count) reads.push_back(steady.start_io(order::read(1, {})));
        if (!std::ranges::all_of(reads, [](Pending& read) { return read.wait().ok(); })) return false;
    }
    return true;
}

class EveryDriver : public testing::TestWithParam<Profile> {
protected:
    Server server{nic_of(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(, EveryDriver, testing::ValuesIn(Profile::every_driver()), [](const auto& entry) {
    return fmt::format("{}_{}", entry.param.name, entry.param.rdma_core);
});

TEST_P(EveryDriver, IsRecognised) {
    EXPECT_EQ(server.logged(fmt::format("target1 has the driver {} and rdma-core {}.0", GetParam().name,
                                        GetParam().rdma_core)),
              1U);
    EXPECT_EQ(server.logged("target1 uses iWARP"), GetParam().is_iwarp ? 1U : 0U);
}

TEST_P(EveryDriver, MovesDataInEveryWay) {
    Client client(server);
    ASSERT_TRUE(client.ready());
    uint8_t value = 0;
    for (const Carriage carriage : {Carriage::in_capsule, Carriage::keyed, Carriage::keyed_invalidate}) {
        // Often enough to use each receive again.
        for (unsigned round = 0; round < 40; ++round) {
            const uint32_t blocks = round % 2 ? 1 : carriage == Carriage::in_capsule ? 8 : 64;
            const Bytes data = filled(size_t{blocks} * 512, ++value);
            ASSERT_TRUE(client.io(carried(carriage, order::write(1, 0, data))).ok());
            ASSERT_EQ(client.io(carried(Carriage::keyed_invalidate, order::read(1, {0, blocks}))).data, data);
        }
    }
    EXPECT_EQ(server.counters().invalidations > 0, GetParam().posts_invalidation);
}

TEST_P(EveryDriver, LosesNothingWhenAnotherHostLeaves) {
    EXPECT_TRUE(serves_while_others_leave(server));
    EXPECT_EQ(server.counters().dropped_completions, 0U);
    EXPECT_EQ(server.finish(), std::vector<std::string>{});
}

TEST_P(EveryDriver, GivesPeersNoAccessThatItNeedNot) {
    const Client client(server);
    const std::vector<unsigned> regions = server.fabric().region_access(target_device(1));
    const auto count = [&](unsigned flags) {
        return std::ranges::count_if(regions, [=](unsigned access) { return access & flags; });
    };
    EXPECT_EQ(
        count(~unsigned{IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING}), 0);
    // On iWARP, the buffers of the admin poller and of the I/O poller.
    EXPECT_EQ(count(IBV_ACCESS_REMOTE_WRITE), GetParam().is_iwarp ? 2 : 0);
}

TEST(Driver, TheCommonOnesGetEveryFeature) {
    for (const char* name : {"mlx5", "mlx4", "hns", "irdma", "qedr", "rxe"}) {
        Server server(nic_of(Profile::of_driver(name)));
        const Client first(server);
        const Client second(server, options_of(1));
        EXPECT_EQ(server.fabric().shared_receives(target_device(1)).size(), 2U) << name;
        EXPECT_EQ(server.fabric().census().completion_queues, 2 + 4) << name;  // the hosts have one a queue
        for (const unsigned access : server.fabric().region_access(target_device(1))) {
            EXPECT_TRUE(access & IBV_ACCESS_RELAXED_ORDERING) << name;
        }
    }
}

TEST(Driver, AnUnknownVersionCountsAsTheOldest) {
    WorldOptions options = nic_of(Profile::of_driver("bnxt_re"));
    options.transport.drivers.rdma_core.reset();
    const Server server(options);
    EXPECT_EQ(server.logged("rdma-core unknown: shared_receive_queue off, shared_completion_queue on, "
                            "send_with_invalidate off, relaxed_ordering on"),
              2U);
}

TEST(Driver, ReadsTheVersionFromTheLibrarysName) {
    const auto read = [](const char* text) { return rdma::to_string(rdma::parse_rdma_core_version(text)); };
    EXPECT_EQ(read("7f00-7f08 r--p 0 08:01 9 /usr/lib/libibverbs.so.1.14.44.0"), "44.0");
    EXPECT_EQ(read("/usr/lib64/libibverbs.so.1.15.56.1 (deleted)"), "56.1");
    for (const char* text : {"", "libibverbs.so", "libibverbs.so.1", "libibverbs.so.1.1.15",
                             "libibverbs.so.1.1.1.", "/usr/lib/libmlx5.so.1.24.44.0"}) {
        EXPECT_EQ(read(text), "unknown") << text;
    }
}

TEST(Override, TurnsEachFeatureOff) {
    Server server(nic_of(Profile::mlx5(), {false, false, false, false}));
    Client client(server);
    EXPECT_TRUE(client.io(carried(Carriage::keyed_invalidate, order::read(1, {}))).ok());
    const Client other(server, options_of(1));
    EXPECT_EQ(server.counters().invalidations, 0U);
    EXPECT_TRUE(server.fabric().shared_receives(target_device(1)).empty());
    EXPECT_EQ(server.fabric().census().completion_queues, 4 + 4);
    for (const unsigned access : server.fabric().region_access(target_device(1))) {
        EXPECT_EQ(access, unsigned{IBV_ACCESS_LOCAL_WRITE});
    }
}

TEST(Override, SharesReceivesBetweenQueuesThatShareNoCompletions) {
    Server server(nic_of(Profile::mlx5(), {.shared_completion_queue = false}));
    EXPECT_TRUE(serves_while_others_leave(server));
    EXPECT_EQ(server.fabric().shared_receives(target_device(1)).size(), 2U);
}

TEST(Override, GivesIwarpNoSharedReceives) {
    Server server(nic_of(Profile::of_driver("cxgb4"), {.shared_receive_queue = true}));
    const Client client(server);
    EXPECT_TRUE(client.ready());
    EXPECT_TRUE(server.fabric().shared_receives(target_device(1)).empty());
}

// Each of these turns on what the table has off, and meets the fault that is the reason.

TEST(Override, OfInvalidationEndsConnectionsOnBroadcom) {
    Server server(nic_of(Profile::of_driver("bnxt_re"), {.send_with_invalidate = true}));
    Client client(server);
    EXPECT_FALSE(client.io(carried(Carriage::keyed_invalidate, order::read(1, {}))).answered);
    EXPECT_EQ(server.logged("the device refused a work request"), 1U);
}

TEST(Override, OfSharedReceivesCrashesBroadcomsLibrary) {
    Server server(nic_of(Profile::of_driver("bnxt_re"), {.shared_receive_queue = true}));
    EXPECT_TRUE(Client(server).ready());
    const std::vector<std::string> problems = server.finish();
    ASSERT_FALSE(problems.empty());
    EXPECT_NE(problems[0].find("the library crashes"), std::string::npos) << problems[0];
}

TEST(Override, OfSharedCompletionsLosesCommandsOnChelsio) {
    Server server(nic_of(Profile::of_driver("cxgb4"), {.shared_completion_queue = true}));
    EXPECT_FALSE(serves_while_others_leave(server));
    EXPECT_GT(server.counters().dropped_completions, 0U);
}

TEST(Override, OfRelaxedOrderingRefusesHostsWhereTheKernelRejectsIt) {
    Server server(nic_of(Profile::of_driver("unknown"), {.relaxed_ordering = true}));
    EXPECT_FALSE(Client(server).ready());
}

TEST(Override, OfSingleThreadedQueuesLeavesTheLibraryItsLocks) {
    for (const bool wanted : {true, false}) {
        Server server(nic_of(Profile::mlx5(), {.single_threaded_queues = wanted}));
        server.fabric().record_calls();
        EXPECT_TRUE(Client(server).ready());
        const std::vector<std::string> calls = server.fabric().take_calls(target_device(1));
        for (const char* call : {"ibv_alloc_td", "ibv_create_cq_ex"})
            EXPECT_EQ(std::ranges::count(calls, call) > 0, wanted) << call;
    }
}

/// A reset would keep the poller waiting for the firmware.
TEST(SingleThreadedQueues, ACleanDisconnectNeedsNoReset) {
    for (const bool shared : {true, false}) {
        Server server(nic_of(Profile::mlx5(), {.shared_receive_queue = shared}));
        server.fabric().record_calls();
        EXPECT_TRUE(serves_while_others_leave(server));
        server.advance(std::chrono::seconds(5));
        const std::vector<std::string> calls = server.fabric().take_calls(target_device(1));
        EXPECT_GT(std::ranges::count(calls, "ibv_destroy_qp"), 0);
        EXPECT_EQ(std::ranges::count(calls, "ibv_modify_qp RESET"), 0) << shared;
    }
}

TEST(SingleThreadedQueues, AQueuePairThatMayStillCompleteIsResetByItsPoller) {
    Profile silent = Profile::mlx5();
    silent.last_wqe_event = Profile::LastWqeEvent::never;
    Server server(nic_of(silent));
    server.fabric().record_calls();
    EXPECT_TRUE(serves_while_others_leave(server));
    server.advance(std::chrono::seconds(5));
    const std::vector<std::string> calls = server.fabric().take_calls(target_device(1));
    EXPECT_GT(std::ranges::count(calls, "ibv_destroy_qp"), 0);
    EXPECT_EQ(std::ranges::count(calls, "ibv_modify_qp RESET"), std::ranges::count(calls, "ibv_destroy_qp"));
    EXPECT_EQ(server.counters().purged_receives, 0U);
}

TEST(SingleThreadedQueues, AfterARefusedResetHostsConnectAfresh) {
    Profile silent = Profile::mlx5();
    silent.last_wqe_event = Profile::LastWqeEvent::never;
    Server server(nic_of(silent));
    Client steady(server);
    Client leaving(server, options_of(1));
    server.fabric().fail(Fault::modify_qp, 1, target_device(1));
    leaving.controller().io(0).close();
    server.advance(std::chrono::seconds(5));
    EXPECT_FALSE(steady.ready());
    EXPECT_EQ(server.fabric().take_violations(), std::vector<std::string>{});
    EXPECT_TRUE(serves_while_others_leave(server));
}

/// One poller has 32 completion queues, of which the first alone has been used of late.
class IdleQueues : public testing::Test {
protected:
    static host::ControllerOptions with_many_queues() {
        host::ControllerOptions options = options_of(0);
        options.io_queues = 32;
        return options;
    }

    void SetUp() override {
        for (unsigned round = 0; round < 4; ++round) {
            server.advance(10ms);
            ASSERT_TRUE(client.io(order::read(1, {})).ok());
        }
        server.settle();
    }

    Poller& poller() { return server.io_loop(0).poller(); }

    Server server{nic_of(Profile::of_driver("cxgb4"))};
    Client client{server, with_many_queues()};
};

TEST_F(IdleQueues, AreNotPolled) {
    const uint64_t before = server.counters().polls;
    for (unsigned turn = 0; turn < 100; ++turn) poller().turn();
    EXPECT_EQ(server.counters().polls - before, 100U);
}

TEST_F(IdleQueues, WakeASleepingPoller) {
    const Time before = server.clock().now();
    for (size_t queue = 0; queue < 32; ++queue) EXPECT_TRUE(client.io(order::read(1, {}), queue).ok());
    EXPECT_EQ(server.clock().now(), before);
}

TEST_F(IdleQueues, AreNoticedByAPollerThatNeverSleeps) {
    const uint64_t before = server.counters().sends;
    Pending refused = client.start_io(order::read(2, {}), 17);  // it is answered without a disk
    server.hosts().poll();
    server.fabric().settle();
    for (unsigned turn = 0; turn < 70; ++turn) poller().turn();
    EXPECT_EQ(server.counters().sends, before + 1);
    EXPECT_TRUE(refused.wait().answered);
}

TEST_F(IdleQueues, GoWithTheirConnections) {
    const int before = server.fabric().census().completion_queues;
    client.controller().io(17).close();
    server.advance(1s);
    EXPECT_LE(server.fabric().census().completion_queues, before - 2);
}

class Link : public testing::Test {
protected:
    ~Link() override { std::filesystem::remove_all(folder); }

    void start(const char* driver, const char* state) {
        put_in_sysfs(state);
        world.emplace(nic_of(Profile::of_driver(driver)));
        world->fabric().set_sysfs_folder(target_device(1), folder);
        world->apply();
    }

    void put_in_sysfs(const char* state) {
        std::filesystem::create_directories(folder / "ports/1");
        std::ofstream(folder / "ports/1/state") << state;
    }

    bool is_down(size_t listener = 0) { return world->report().listeners.at(listener).link_down; }

    const std::filesystem::path folder = testing::TempDir() + fmt::format("nvmeofd-link-{}", getpid());
    std::optional<World> world;
};

TEST_F(Link, IsAskedForOnceAndThenFollowsEvents) {
    start("rxe", "1: DOWN");
    EXPECT_TRUE(is_down());
    unsigned changes = 0;
    world->server().on_listener_change([&](const auto&) { ++changes; });
    world->settle();

    world->fabric().announce_link(target_device(1), true);
    world->advance(10s);
    EXPECT_FALSE(is_down());
    world->fabric().announce_link(target_device(1), false);
    world->settle();
    EXPECT_TRUE(is_down());
    EXPECT_FALSE(is_down(1));
    EXPECT_EQ(changes, 2U);
}

TEST_F(Link, IsAskedForByAWorkerWhereEventsDoNotCome) {
    start("irdma", "4: ACTIVE");
    EXPECT_FALSE(is_down());
    put_in_sysfs("1: DOWN");
    world->advance(3s);
    EXPECT_TRUE(is_down());
    put_in_sysfs("4: ACTIVE");
    world->advance(3s);
    EXPECT_FALSE(is_down());
}

}  // namespace
}  // namespace nvmeofd::sim
