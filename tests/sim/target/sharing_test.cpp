#include "tests/sim/target/rig.hpp"

// Who sees a namespace, by which path, and how fast.
namespace nvmeofd::sim {
namespace {

using target::Access;
using target::AnaState;

using Grants = std::map<std::string, Access>;
using Masking = Served;

TEST_F(Masking, HidesANamespaceFromEveryCommand) {
    world.add_namespace(2);
    world.namespace_settings(1).hosts = Grants{{host_nqn(1), Access::read_write}};
    world.apply();
    Client hidden(world, options_of(0), true);
    Client owner(world, options_of(1));
    EXPECT_EQ(namespaces_seen_by(hidden), Numbers{2});
    EXPECT_EQ(namespaces_seen_by(owner), (Numbers{1, 2}));
    EXPECT_TRUE(ok(owner.io(write_of(1))));

    EXPECT_TRUE(brought(hidden.admin(order::identify(NVME_IDENTIFY_CNS_NS, 1)), 0));
    for (const Order& order : {read_of(), write_of(2), order::report_reservations(1)}) {
        EXPECT_TRUE(is(hidden.io(order), status::invalid_namespace));
    }
    for (const Order& order :
         {order::identify(NVME_IDENTIFY_CNS_NS_DESC_LIST, 1), order::get_log(NVME_LOG_LID_SMART, 512, 0, 1),
          order::set_feature(NVME_FEAT_FID_WRITE_PROTECT, 1, 1)}) {
        EXPECT_TRUE(is(hidden.admin(order), status::invalid_namespace));
    }
    EXPECT_EQ(hidden.admin(order::get_log(NVME_LOG_LID_SMART, 512)).as<nvme_smart_log>().host_writes[0], 0);
    EXPECT_EQ(hidden.admin(order::get_log(NVME_LOG_LID_ANA, 56, 48)).as<uint64_t>(), 2);
    world.namespace_settings(1).geometry.size /= 2;
    world.apply();
    EXPECT_EQ(hidden.notices, Numbers{});
}

TEST_F(Masking, LetsAReadOnlyHostNeitherWriteNorFenceWriters) {
    world.namespace_settings(1).hosts =
        Grants{{host_nqn(0), Access::read_only}, {host_nqn(1), Access::read_write}};
    world.apply();
    Client reader(world);
    EXPECT_EQ(reader.admin(order::identify(NVME_IDENTIFY_CNS_NS, 1)).as<nvme_id_ns>().nsattr, 1);
    EXPECT_TRUE(is(reader.io(write_of(2)), status::write_protected));
    EXPECT_TRUE(is(reader.io(order::register_key(1, 0, 0, 5)), status::write_protected));
    EXPECT_TRUE(
        is(reader.admin(order::set_feature(NVME_FEAT_FID_WRITE_PROTECT, 1, 1)), status::write_protected));
    EXPECT_TRUE(ok(Client(world, options_of(1)).io(write_of(1))));
    EXPECT_TRUE(brought(reader.io(read_of()), 1));
}

TEST_F(Masking, ChangesForConnectedHostsAndTheirWaitingWrites) {
    Client client(world, options_of(0), true);
    disk.stall_next(Operation::write);
    client.start_io(write_of(1));
    world.settle();
    Pending waiting = client.start_io(write_of(2));
    world.settle();
    world.namespace_settings(1).hosts.emplace();
    world.apply();
    disk.stall(false);
    EXPECT_FALSE(waiting.wait().ok());
    EXPECT_TRUE(is(client.io(read_of()), status::invalid_namespace));
    EXPECT_EQ(client.notices, (Numbers{namespaces_changed, ana_changed}));

    world.namespace_settings(1).hosts.reset();
    world.apply();
    EXPECT_TRUE(brought(client.io(read_of()), 1));
}

/// One host on both listeners. Namespaces 1 and 3 are in group 1, and 2 is in group 2.
class Ana : public Served {
protected:
    Ana() {
        world.add_namespace(3);
        world.add_namespace(2);
        world.namespace_settings(2).ana_group = 2;
        world.apply();
        for (const target::PortId port : all_ports) paths.emplace_back(world, options_of(0, port), true);
    }

    /// "GROUP=STATE: NSID..." for each group.
    static std::string groups_on(Client& path) {
        const Answer log = path.admin(order::get_log(NVME_LOG_LID_ANA, 4096));
        std::string text;
        size_t at = 16;
        for (uint16_t left = log.as<uint16_t>(8); left; --left) {
            text +=
                std::to_string(log.as<uint32_t>(at)) + "=" + std::to_string(log.as<uint8_t>(at + 16)) + ":";
            const size_t end = at + 32 + 4 * log.as<uint32_t>(at + 4);
            for (at += 32; at < end; at += 4) text += " " + std::to_string(log.as<uint32_t>(at));
            if (left > 1) text += ", ";
        }
        return text;
    }

    std::deque<Client> paths;
};

TEST_F(Ana, AStateHoldsForOneGroupOnOneListener) {
    EXPECT_EQ(groups_on(paths[0]), "1=1: 1 3, 2=1: 2");
    for (const auto& [state, expected] : {std::pair{AnaState::non_optimized, status::success},
                                          {AnaState::inaccessible, status::ana_inaccessible},
                                          {AnaState::persistent_loss, status::ana_persistent_loss},
                                          {AnaState::optimized, status::success}}) {
        world.settings.ports[0].ana[1] = state;
        world.apply();
        EXPECT_EQ(std::exchange(paths[0].notices, {}), Numbers{ana_changed});
        EXPECT_EQ(groups_on(paths[0]), "1=" + std::to_string(static_cast<int>(state)) + ": 1 3, 2=1: 2");
        for (const Order& order : {read_of(), write_of(1), order::flush(1), order::report_reservations(1)}) {
            EXPECT_TRUE(is(paths[0].io(order), expected));
            EXPECT_TRUE(ok(paths[1].io(order)));
        }
        EXPECT_TRUE(ok(paths[0].io(read_of({}, 2))));
    }
    EXPECT_EQ(paths[1].notices, Numbers{});
}

TEST_F(Ana, ANamespaceWithoutItsDiskStaysListedAndInaccessible) {
    ASSERT_TRUE(ok(paths[0].io(write_of(1))));
    world.namespace_settings(1).disk = nullptr;
    world.apply();
    EXPECT_FALSE(disk.is_open());
    EXPECT_EQ(paths[0].notices, Numbers{ana_changed});
    EXPECT_EQ(groups_on(paths[0]), "1=1: 3, 2=1: 2, 129=3: 1");
    EXPECT_EQ(paths[0].admin(order::identify(NVME_IDENTIFY_CNS_NS, 1)).as<nvme_id_ns>().ncap, 8192);
    EXPECT_TRUE(is(paths[0].io(read_of()), status::ana_inaccessible));

    world.namespace_settings(1).disk = disk.open();
    world.apply();
    EXPECT_EQ(paths[0].notices, (Numbers{ana_changed, ana_changed}));
    EXPECT_TRUE(brought(paths[0].io(read_of()), 1));
}

TEST_F(Ana, RemovingAListenerEndsOnlyItsPath) {
    world.settings.ports.pop_back();
    world.subsystem().ports.erase(2);
    world.apply();
    EXPECT_FALSE(paths[1].ready());
    EXPECT_TRUE(ok(paths[0].io(read_of())));
}

/// Two hosts, on different pollers.
class Qos : public Served {
protected:
    Qos() : first(world), second(world, options_of(1)) { EXPECT_NE(pollers_of(0), pollers_of(1)); }

    void limit(target::RateLimits limits) {
        world.namespace_settings(1).limits = limits;
        world.apply();
    }

    /// What each host gets done in a second, while it keeps its queue busy.
    std::array<double, 2> rates(const Order& of_first, const Order& of_second) {
        std::array<double, 2> done{};
        {
            const Stream one(world, first.controller().io(0), of_first, 16);
            const Stream other(world, second.controller().io(0), of_second, 4);
            world.advance(1s);
            EXPECT_EQ(one.failed() + other.failed(), 0);
            done = {static_cast<double>(one.succeeded()), static_cast<double>(other.succeeded())};
        }
        world.advance(1s);
        return done;
    }

    Client first;
    Client second;
};

TEST_F(Qos, HoldsCommandsWithinFivePercentAndSharesThemBetweenPollers) {
    for (const uint64_t rate : {1000, 200}) {
        limit({.commands_per_second = rate});
        const auto [writes, reads] = rates(in_capsule(write_of(1)), read_of());
        EXPECT_NEAR(writes + reads, rate, 0.05 * rate);
        EXPECT_NEAR(writes, reads, 0.05 * rate);
    }
}

TEST_F(Qos, HoldsBytesWithinFivePercent) {
    limit({.commands_per_second = 100'000, .bytes_per_second = 8 * MiB});
    const auto [writes, reads] = rates(write_of(1, {0, 8}), read_of({0, 128}));
    EXPECT_NEAR(writes * 4 * KiB + reads * 64 * KiB, 8 * MiB, 0.05 * 8 * MiB);
}

TEST_F(Qos, CoversTheCommandsThatWorkWithoutATransfer) {
    limit({.bytes_per_second = 8 * MiB});
    const auto [copies, verifies] = rates(order::copy(1, {{0, 128}}, 128), order::verify(1, {0, 128}));
    EXPECT_NEAR(copies + verifies, 128, 0.05 * 128);
}

TEST_F(Qos, DelaysNeitherNeighboursNorKeepAlives) {
    world.add_namespace(2);
    limit({.commands_per_second = 10});
    Client greedy(world, with_queues(2, 2, 128));  // more than the shared receives, and the buffers
    const Stream small(world, greedy.controller().io(0), in_capsule(write_of(1, {0, 8})), 100);
    const Stream large(world, greedy.controller().io(1), read_of({0, 512}), 100);
    world.advance(7s);

    const Time start = world.clock().now();
    for (Client* client : {&first, &second, &greedy}) {
        EXPECT_TRUE(ok(client->io(in_capsule(write_of(2, {}, 2)))));
        EXPECT_TRUE(ok(client->io(read_of({0, 2048}, 2))));
        EXPECT_TRUE(ok(client->admin({{.opcode = nvme_admin_keep_alive}})));
    }
    EXPECT_EQ(world.clock().now(), start);
}

TEST_F(Qos, LetsWaitingCommandsGoWhenTheLimitIsLifted) {
    limit({.bytes_per_second = 4096});
    const Stream reads(world, first.controller().io(0), read_of({0, 2048}), 8, 8);
    world.advance(1s);
    EXPECT_EQ(reads.succeeded(), 1);
    limit({});
    EXPECT_EQ(reads.succeeded(), 8);
}

}  // namespace
}  // namespace nvmeofd::sim
