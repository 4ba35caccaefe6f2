#include <set>

#include "tests/sim/target/rig.hpp"

// A controller's life, and its admin commands.
namespace nvmeofd::sim {
namespace {

constexpr uint32_t enabled = spec::cc_enable | spec::cc_standard_entry_sizes;
const Order keep_alive{{.opcode = nvme_admin_keep_alive}};
const Order event_request{{.opcode = nvme_admin_async_event}};

/// An enabled controller that nothing keeps up but the test.
class Life : public Served {
protected:
    Life() : admin(world), id(admin.connect(0, subsystem_nqn, 5000).result()) {
        EXPECT_TRUE(ok(admin.enable()));
    }

    BareQueue& add_queue() {
        const auto queue_id = static_cast<uint16_t>(queues.size() + 1);
        BareQueue& io = queues.emplace_back(world, host::QueueOptions{route_of(0, 1), queue_id, id});
        EXPECT_TRUE(ok(io.connect()));
        return io;
    }

    uint64_t property(uint32_t offset) { return admin.run({host::command::get_property(offset)}).result(); }

    void configure(uint32_t value) {
        EXPECT_TRUE(ok(admin.run({host::command::set_property(NVME_REG_CC, value)})));
        world.settle();
    }

    BareQueue admin;
    const uint16_t id;
    std::deque<BareQueue> queues;
};

TEST_F(Life, ShowsLinuxWhatItRequires) {
    EXPECT_EQ(property(NVME_REG_CSTS), spec::csts_ready);
    EXPECT_EQ(property(NVME_REG_VS), 0x20000);
    EXPECT_GE(NVME_CAP_MQES(property(NVME_REG_CAP)), 127);
    EXPECT_NE(property(NVME_REG_CRTO), 0);
    EXPECT_TRUE(is(admin.run({host::command::get_property(NVME_REG_AQA)}), status::invalid_field));
    EXPECT_TRUE(is(admin.run({host::command::set_property(NVME_REG_CSTS, 0)}), status::invalid_field));

    const auto controller = admin.run(order::identify(NVME_IDENTIFY_CNS_CTRL)).as<nvme_id_ctrl>();
    EXPECT_EQ(controller.cntlid, id);
    EXPECT_EQ(spec::text_of(controller.subnqn), subsystem_nqn);
    EXPECT_EQ(4096 << controller.mdts, MiB);
    EXPECT_EQ(controller.sgls, 1 | 1 << 2 | 1 << 20);
    EXPECT_EQ(controller.ioccsz * 16, 64 + 4096);
    EXPECT_EQ(controller.icdoff, 0);
    EXPECT_EQ(controller.cmic, 0b1011);
    EXPECT_TRUE(controller.kas && controller.vwc & 1 && controller.mnan && controller.mnan <= controller.nn);
}

TEST_F(Life, RefusesToRunWithAnotherPageSize) {
    configure(0);
    configure(enabled | 1 << NVME_CC_MPS_SHIFT);
    EXPECT_EQ(property(NVME_REG_CSTS), spec::csts_fatal);
    configure(0);
    configure(enabled);
    EXPECT_EQ(property(NVME_REG_CSTS), spec::csts_ready);
}

TEST_F(Life, AResetEndsQueuesEventRequestsAndSettings) {
    BareQueue& io = add_queue();
    EXPECT_TRUE(ok(admin.run(order::set_feature(NVME_FEAT_FID_WRITE_ATOMIC, 1))));
    const Pending event = admin.start(event_request);
    configure(0);
    EXPECT_TRUE(io.queue().closed());
    EXPECT_EQ(property(NVME_REG_CSTS), 0);
    EXPECT_TRUE(is(admin.run(order::identify(NVME_IDENTIFY_CNS_CTRL)), status::sequence_error));

    configure(enabled);
    EXPECT_EQ(admin.run(order::get_feature(NVME_FEAT_FID_WRITE_ATOMIC)).result(), 0);
    EXPECT_TRUE(ok(admin.run(order::set_feature(NVME_FEAT_FID_ASYNC_EVENT, NVME_CTRL_OAES_NA))));
    world.add_namespace(2);
    world.apply();
    EXPECT_FALSE(event.ended());
    queues.clear();
    EXPECT_TRUE(ok(add_queue().run(read_of())));
}

TEST_F(Life, AShutdownCompletesOnlyWhenWritesAreStable) {
    ASSERT_TRUE(ok(add_queue().run(write_of(1))));
    world.workers().hold();
    configure(enabled | spec::cc_shutdown_normal);
    EXPECT_EQ(property(NVME_REG_CSTS), spec::csts_ready | spec::csts_shutdown_occurring);
    EXPECT_FALSE(disk.is_stable(0, 512));
    EXPECT_TRUE(ok(admin.run(keep_alive)));

    world.workers().hold(false);
    world.settle();
    EXPECT_EQ(property(NVME_REG_CSTS), spec::csts_ready | spec::csts_shutdown_complete);
    EXPECT_TRUE(disk.is_stable(0, 512));
}

TEST_F(Life, AnOvertakenShutdownDoesNotStopTheController) {
    ASSERT_TRUE(ok(add_queue().run(write_of(1))));
    world.workers().hold();
    configure(spec::cc_shutdown_normal);
    configure(enabled);
    world.workers().hold(false);
    world.settle();
    EXPECT_EQ(property(NVME_REG_CSTS), spec::csts_ready);
}

TEST_F(Life, EndsWithItsAdminQueueButNotWithAnIoQueue) {
    add_queue().queue().close();
    BareQueue& second = add_queue();
    EXPECT_TRUE(ok(second.run(read_of())));
    admin.queue().close();
    world.settle();
    EXPECT_TRUE(second.queue().closed());
    EXPECT_TRUE(world.target().controllers().empty());
}

TEST_F(Life, LastsAsLongAsKeepAlivesCome) {
    BareQueue& io = add_queue();
    for (int count = 0; count < 5; ++count) {
        world.advance(5s);
        EXPECT_TRUE(ok(admin.run(keep_alive)));
    }
    EXPECT_TRUE(ok(admin.run(order::set_feature(NVME_FEAT_FID_KATO, 20'000))));
    world.advance(20s);
    EXPECT_TRUE(ok(io.run(read_of())));
    world.advance(2s);
    EXPECT_TRUE(admin.queue().closed() && io.queue().closed());
    EXPECT_EQ(ended(CloseCode::keep_alive_expired), 2);
}

TEST_F(Life, EndsWhenItsHostLosesAccess) {
    BareQueue& io = add_queue();
    world.subsystem().allow_any_host = false;
    world.subsystem().hosts[host_nqn(1)];
    world.apply();
    EXPECT_TRUE(admin.queue().closed() && io.queue().closed());
    EXPECT_TRUE(is(BareQueue(world).connect(0), status::connect_invalid_host));
    EXPECT_TRUE(ok(BareQueue(world).connect(1)));
}

TEST_F(Life, ControllerIdsStayInTheirRangeAndRunOutForAWhileOnly) {
    world.subsystem().first_controller_id = id == 100 || id == 101 ? 200 : 100;
    world.subsystem().last_controller_id = world.subsystem().first_controller_id + 1;
    world.apply();
    BareQueue first(world);
    BareQueue second(world);
    BareQueue third(world);
    const std::set<uint64_t> ids{first.connect().result(), second.connect().result()};
    EXPECT_EQ(*ids.begin(), world.subsystem().first_controller_id);
    EXPECT_EQ(*ids.rbegin(), world.subsystem().last_controller_id);
    EXPECT_TRUE(is(third.connect(), status::connect_busy));
    first.queue().close();
    world.settle();
    EXPECT_TRUE(ok(third.connect()));
}

// Events

TEST_F(Life, AnEventWaitsUntilEnabledAndIsMaskedUntilItsLogIsRead) {
    Pending first = admin.start(event_request);
    Pending second = admin.start(event_request);
    world.add_namespace(3);
    world.apply();
    EXPECT_FALSE(first.ended());
    EXPECT_TRUE(ok(admin.run(order::set_feature(NVME_FEAT_FID_ASYNC_EVENT, NVME_CTRL_OAES_NA))));
    EXPECT_EQ(first.wait().result(), namespaces_changed);

    world.add_namespace(2);
    world.apply();
    Order retaining = order::get_log(NVME_LOG_LID_CHANGED_NS, 12);
    retaining.command.cdw10 |= 1 << 15;
    EXPECT_EQ(admin.run(retaining).data, bytes_of(std::array{2, 3, 0}));
    world.namespace_settings(1).geometry.size /= 2;
    world.apply();
    EXPECT_FALSE(second.ended());

    EXPECT_EQ(admin.run(order::get_log(NVME_LOG_LID_CHANGED_NS, 8)).data, bytes_of(std::array{1, 0}));
    world.apply();
    EXPECT_FALSE(second.ended());
    world.subsystem().namespaces.pop_back();
    world.apply();
    EXPECT_EQ(second.wait().result(), namespaces_changed);
}

TEST_F(Life, TakesFourEventRequestsWhichAbortEnds) {
    Pending first = admin.start(event_request);
    for (int count = 0; count < 3; ++count) admin.start(event_request);
    EXPECT_TRUE(is(admin.run(event_request), status::event_request_limit));
    EXPECT_EQ(admin.run(order::abort(0, first.id())).result(), 0);
    EXPECT_TRUE(is(first.wait(), status::abort_requested));
}

TEST_F(Life, AbortEndsAWaitingCommandButNotOneOnTheDisk) {
    BareQueue& io = add_queue();
    disk.stall();
    Pending running = io.start(write_of(1));
    world.settle();
    Pending waiting = io.start(write_of(2));
    world.settle();

    EXPECT_EQ(admin.run(order::abort(1, running.id())).result(), 1);
    EXPECT_EQ(admin.run(order::abort(9, waiting.id())).result(), 1);
    EXPECT_EQ(admin.run(order::abort(1, waiting.id())).result(), 0);
    EXPECT_TRUE(is(waiting.wait(), status::abort_requested));
    disk.stall(false);
    EXPECT_TRUE(ok(running.wait()));
    EXPECT_TRUE(brought(io.run(read_of()), 1));
}

// Features

TEST_F(Life, GrantsQueuesOnceAndWithinTheLimit) {
    world.subsystem().io_queues = 2;
    world.apply();
    EXPECT_TRUE(is(admin.run(order::set_feature(NVME_FEAT_FID_NUM_QUEUES, 0xffff)), status::invalid_field));
    EXPECT_EQ(admin.run(order::set_feature(NVME_FEAT_FID_NUM_QUEUES, 0x70007)).result(), 0x10001);
    EXPECT_EQ(admin.run(order::set_feature(NVME_FEAT_FID_NUM_QUEUES, 0)).result(), 0x10001);
    add_queue();
    EXPECT_TRUE(is(admin.run(order::set_feature(NVME_FEAT_FID_NUM_QUEUES, 0)), status::sequence_error));
    EXPECT_TRUE(is(BareQueue(world, {route_of(0, 1), 3, id}).connect(), status::connect_invalid));
}

TEST_F(Life, FeaturesKeepWhatTheyCanAndRefuseTheRest) {
    const auto selecting = [&](uint8_t feature, uint32_t which) {
        Order get = order::get_feature(feature);
        get.command.cdw10 |= which << 8;
        return admin.run(get).result();
    };
    EXPECT_TRUE(ok(admin.run(order::set_feature(NVME_FEAT_FID_TEMP_THRESH, 350))));
    EXPECT_EQ(selecting(NVME_FEAT_FID_TEMP_THRESH, NVME_GET_FEATURES_SEL_CURRENT), 350);
    EXPECT_EQ(selecting(NVME_FEAT_FID_TEMP_THRESH, NVME_GET_FEATURES_SEL_DEFAULT), 0xffff);
    EXPECT_EQ(selecting(NVME_FEAT_FID_TEMP_THRESH, NVME_GET_FEATURES_SEL_SUPPORTED), 0b100);
    EXPECT_EQ(selecting(NVME_FEAT_FID_KATO, NVME_GET_FEATURES_SEL_CURRENT), 5000);

    Order saving = order::set_feature(NVME_FEAT_FID_ARBITRATION, 0);
    saving.command.cdw10 |= 1U << 31;
    EXPECT_TRUE(is(admin.run(saving), status::not_saveable));
    EXPECT_TRUE(is(admin.run(order::set_feature(NVME_FEAT_FID_VOLATILE_WC, 0)), status::not_changeable));
    EXPECT_TRUE(is(admin.run(order::set_feature(NVME_FEAT_FID_POWER_MGMT, 1)), status::invalid_field));
    EXPECT_TRUE(is(admin.run(order::set_feature(NVME_FEAT_FID_KATO, 1, 1)), status::not_per_namespace));
    EXPECT_TRUE(is(admin.run(order::set_feature(NVME_FEAT_FID_RESV_MASK, 0, 2)), status::invalid_namespace));

    Order host_id = order::get_feature(NVME_FEAT_FID_HOST_ID);
    host_id.command.cdw11 = 1;
    host_id.data = room_for(16);
    EXPECT_EQ(admin.run(host_id).data, bytes_of(identity_of(0).id));
}

// Log pages and Identify

TEST_F(Life, HasExactlyTheLogPagesFeaturesAndCommandsThatItLists) {
    using Table = std::array<uint32_t, 256>;
    const auto pages = admin.run(order::get_log(NVME_LOG_LID_SUPPORTED_LOG_PAGES, 1024)).as<Table>();
    const auto features = admin.run(order::get_log(NVME_LOG_LID_FID_SUPPORTED_EFFECTS, 1024)).as<Table>();
    const Answer effects = admin.run(order::get_log(NVME_LOG_LID_CMD_EFFECTS, 4096));
    BareQueue& io = add_queue();
    for (unsigned number = 0; number < 256; ++number) {
        const auto code = static_cast<uint8_t>(number);
        const auto is_listed = [&](const Table& table) { return (table[code] & 1) != 0; };
        Order capabilities = order::get_feature(code);
        capabilities.command.cdw10 |= NVME_GET_FEATURES_SEL_SUPPORTED << 8;
        EXPECT_EQ(admin.run(order::get_log(code, 16)).ok(), is_listed(pages)) << number;
        EXPECT_EQ(admin.run(capabilities).ok(), is_listed(features)) << number;
        if (code == nvme_admin_fabrics || code == nvme_admin_async_event) continue;
        EXPECT_EQ(admin.run({{.opcode = code}}).status() != status::invalid_opcode,
                  is_listed(effects.as<Table>()))
            << number;
        EXPECT_EQ(io.run({{.opcode = code}}).status() != status::invalid_opcode,
                  is_listed(effects.as<Table>(1024)))
            << number;
    }
}

TEST_F(Life, TheErrorLogNamesTheNewestFailuresFirst) {
    BareQueue& io = add_queue();
    EXPECT_TRUE(is(io.run(read_of({9000})), status::lba_out_of_range));
    disk.fail(Operation::read);
    Pending failing = io.start(read_of({7}));
    EXPECT_TRUE(is(failing.wait(), status::read_error));

    const Answer log = admin.run(order::get_log(NVME_LOG_LID_ERROR, 128));
    const auto newest = log.as<nvme_error_log_page>();
    EXPECT_EQ(newest.error_count, 2);
    EXPECT_EQ(newest.sqid, 1);
    EXPECT_EQ(newest.cmdid, failing.id());
    EXPECT_EQ(newest.status_field >> 1, status::read_error);
    EXPECT_EQ(newest.lba, 7);
    EXPECT_EQ(log.as<nvme_error_log_page>(64).parm_error_location, 40);
}

TEST_F(Life, SmartCountsOverPollersAndHostsThatHaveLeft) {
    world.add_namespace(2);
    world.apply();
    ASSERT_TRUE(ok(Client(world, options_of(1)).io(write_of(1, {0, 1001}))));
    world.advance(2s);
    ASSERT_TRUE(ok(add_queue().run(read_of())));
    ASSERT_TRUE(ok(add_queue().run(read_of({}, 2))));
    disk.fail(Operation::flush);
    EXPECT_TRUE(is(queues[0].run(order::flush(1)), status::write_fault));

    const auto all = admin.run(order::get_log(NVME_LOG_LID_SMART, 512, 0, UINT32_MAX)).as<nvme_smart_log>();
    EXPECT_EQ(all.host_reads[0], 2);
    EXPECT_EQ(all.host_writes[0], 1);
    EXPECT_EQ(all.data_units_written[0], 2);
    EXPECT_EQ(all.media_errors[0], 1);
    EXPECT_EQ(all.critical_warning, NVME_SMART_CRIT_DEGRADED);
    const auto second = admin.run(order::get_log(NVME_LOG_LID_SMART, 512, 0, 2)).as<nvme_smart_log>();
    EXPECT_EQ(second.host_reads[0], 1);
    EXPECT_EQ(second.critical_warning, 0);
}

TEST_F(Life, DescribesANamespaceAndItsDisk) {
    target::NamespaceSettings& settings = world.namespace_settings(1);
    settings.geometry = {
        .size = 4 * MiB, .physical_block = 4096, .optimal_io = 65536, .discard_granularity = MiB};
    world.apply();
    const auto described = admin.run(order::identify(NVME_IDENTIFY_CNS_NS, 1)).as<nvme_id_ns>();
    EXPECT_EQ(described.nsze, 8192);
    EXPECT_EQ(described.lbaf[0].ds, 9);
    EXPECT_EQ(described.npwg + 1, 8);
    EXPECT_EQ(described.nows + 1, 128);
    EXPECT_EQ(described.npdg + 1, 2048);
    EXPECT_EQ(bytes_of(described.nguid), bytes_of(settings.identity.nguid));
    const Answer descriptors = admin.run(order::identify(NVME_IDENTIFY_CNS_NS_DESC_LIST, 1));
    EXPECT_EQ(descriptors.as<decltype(settings.identity.uuid)>(12 + 20 + 4), settings.identity.uuid);

    EXPECT_TRUE(brought(admin.run(order::identify(NVME_IDENTIFY_CNS_NS, 2)), 0));
    EXPECT_TRUE(is(admin.run(order::identify(NVME_IDENTIFY_CNS_NS, 0)), status::invalid_namespace));
    EXPECT_TRUE(is(admin.run(order::identify(0xee)), status::invalid_field));
}

TEST_F(Life, SuggestsOnlyWritesThatFitATransfer) {
    struct Case {
        uint32_t physical, optimal, suggested;
    };
    for (const Case each : {Case{4096, MiB, MiB}, Case{4096, 2 * MiB, MiB}, Case{4096, 1536 * KiB, 768 * KiB},
                            Case{4096, 5 * 512 * KiB, 640 * KiB}, Case{4 * MiB, 0, MiB}}) {
        world.namespace_settings(1).geometry = {
            .size = 4 * MiB, .physical_block = each.physical, .optimal_io = each.optimal};
        world.apply();
        const auto id = admin.run(order::identify(NVME_IDENTIFY_CNS_NS, 1)).as<nvme_id_ns>();
        EXPECT_EQ((id.nows + 1) * 512, each.suggested) << each.optimal;
        for (const unsigned blocks : {id.npwg, id.npwa, id.nawun, id.nawupf}) EXPECT_LT(blocks, MiB / 512);
    }
}

TEST_F(Life, PromisesZeroesAfterADeallocateOnlyWhereTheDiskDoes) {
    for (const bool zeroes : {false, true}) {
        world.namespace_settings(1).geometry.discard_zeroes = zeroes;
        world.apply();
        EXPECT_EQ(admin.run(order::identify(NVME_IDENTIFY_CNS_NS, 1)).as<nvme_id_ns>().dlfeat,
                  zeroes ? 9 : 8);
    }
}

using CommandSizes = Served;

TEST_F(CommandSizes, AreRecommendedSmallAndAcceptedLarge) {
    ModelDisk& large = world.add_namespace(2, 32 * MiB);
    world.apply();
    Client client(world);
    const auto id = client.admin(order::identify(NVME_IDENTIFY_CNS_CSI_CTRL)).as<nvme_id_ctrl_nvm>();
    EXPECT_EQ(page_bytes << id.wzsl, MiB);
    EXPECT_EQ(page_bytes << id.vsl, MiB);

    ASSERT_TRUE(ok(client.io(write_of(1, {65535}, 2))));
    EXPECT_TRUE(ok(client.io(order::write_zeroes(2, {0, 65536}))));
    EXPECT_TRUE(holds(large, {65535}, 0));
    EXPECT_TRUE(ok(client.io(order::verify(2, {0, 65536}))));
    EXPECT_TRUE(ok(client.io(order::deallocate(2, std::vector<Extent>(256, {0, 8})))));
}

using HostWithoutNqn = Served;

TEST_F(HostWithoutNqn, IsNamedAfterItsIdAndAdmittedWhereAnyHostIs) {
    host::ControllerOptions options = options_of(0);
    options.identity = {"", {0xab, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    Client client(world, options);
    ASSERT_TRUE(client.ready());
    EXPECT_TRUE(ok(client.io(write_of(1))));
    EXPECT_EQ(world.target().controllers().at(0).host.nqn,
              "nqn.2014-08.org.nvmexpress:uuid:ab010203-0405-0607-0809-0a0b0c0d0e0f");

    world.subsystem().allow_any_host = false;
    world.apply();
    EXPECT_FALSE(client.connect());
    EXPECT_EQ(logged("it sent no NQN"), 1);
}

using Replacement = Served;

TEST_F(Replacement, StaysHiddenUntilTheHostHasSeenTheOldNamespaceGo) {
    Client client(world, options_of(0), true);
    ASSERT_TRUE(ok(client.io(write_of(1))));
    world.subsystem().namespaces.clear();
    ModelDisk& successor = world.add_namespace(1);
    world.apply();
    world.advance(10s);
    EXPECT_FALSE(disk.is_open());
    EXPECT_TRUE(is(client.io(write_of(2)), status::invalid_namespace));
    EXPECT_TRUE(holds(successor, {}, 0));

    client.admin(order::get_log(NVME_LOG_LID_CHANGED_NS, 4096));
    EXPECT_EQ(namespaces_seen_by(client), Numbers{});
    client.notices.clear();
    world.advance(3s);
    EXPECT_EQ(client.notices, Numbers{namespaces_changed});
    EXPECT_TRUE(brought(client.io(read_of()), 0));
}

using Updates = Served;

TEST_F(Updates, CompleteOnceEveryPollGroupHasThem) {
    int applied = 0;
    world.io_loop(1).hold();
    world.target().apply({.changed = {world.subsystem()}}, [&] { ++applied; });
    world.settle();
    EXPECT_EQ(applied, 0);
    world.io_loop(1).hold(false);
    world.settle();
    EXPECT_EQ(applied, 1);
}

TEST_F(Updates, OfThePortsAloneReachEverySubsystem) {
    Client client(world, options_of(0), true);
    ASSERT_TRUE(ok(client.io(write_of(1))));
    world.settings.ports[0].ana[1] = target::AnaState::inaccessible;
    world.target().apply({.ports = target::PortTable{world.settings.ports}});
    world.settle();
    EXPECT_EQ(client.notices, Numbers{ana_changed});
    EXPECT_TRUE(is(client.io(write_of(2)), status::ana_inaccessible));
}

TEST_F(Updates, ThatRemoveAndAddASubsystemEndItsControllers) {
    Client client(world);
    ASSERT_TRUE(ok(client.io(write_of(1))));
    world.target().apply({.changed = {world.subsystem()}, .removed = {subsystem_nqn, "nqn.unknown"}});
    world.advance(5s);
    EXPECT_FALSE(client.ready());
    ASSERT_TRUE(client.connect());
    EXPECT_TRUE(brought(client.io(read_of()), 1));
}

// Discovery

class DiscoveryService : public Served {
protected:
    using Lines = std::vector<std::string>;

    /// "SUBTYPE NQN ADDRESS" for each entry, with the NQN from its last colon on.
    static Lines entries(Client& client) {
        const auto count = client.admin(order::get_log(NVME_LOG_LID_DISCOVER, 20)).as<uint64_t>(8);
        Lines lines;
        for (uint64_t index = 1; index <= count; ++index) {
            const Answer piece = client.admin(order::get_log(NVME_LOG_LID_DISCOVER, 1024, 1024 * index));
            const auto entry = piece.as<nvmf_disc_log_entry>();
            const std::string nqn(spec::text_of(entry.subnqn));
            lines.push_back(std::to_string(entry.subtype) + " " + nqn.substr(nqn.find_last_of(":.") + 1) +
                            " " + std::string(spec::text_of(entry.traddr)));
        }
        return lines;
    }

    void add_private_subsystem(unsigned host) {
        world.settings.subsystems.push_back({.nqn = "nqn.2026-12.io.example:private", .ports = {2}});
        world.settings.subsystems.back().hosts[host_nqn(host)];
        world.apply();
    }
};

TEST_F(DiscoveryService, ShowsEachHostWhatItMayUse) {
    world.settings.referrals.push_back({.address = "192.0.2.9"});
    add_private_subsystem(1);
    Client stranger(world, for_discovery(0));
    Client owner(world, for_discovery(1, 2));
    EXPECT_EQ(entries(stranger), (Lines{"3 discovery 10.0.1.1", "2 disks 10.0.1.1", "2 disks 10.0.2.1",
                                        "1 discovery 192.0.2.9"}));
    EXPECT_EQ(entries(owner), (Lines{"3 discovery 10.0.2.1", "2 disks 10.0.1.1", "2 disks 10.0.2.1",
                                     "2 private 10.0.2.1", "1 discovery 192.0.2.9"}));
}

TEST_F(DiscoveryService, HidesAnOpenSubsystemFromADeniedHostWhichCannotConnect) {
    Client denied(world, for_discovery(0), true);
    Client other(world, for_discovery(1));
    world.subsystem().denied_hosts = {host_nqn(0)};
    world.apply();
    EXPECT_EQ(denied.notices, Numbers{discovery_changed});
    EXPECT_EQ(entries(denied), Lines{"3 discovery 10.0.1.1"});
    EXPECT_EQ(entries(other).size(), 3);
    EXPECT_FALSE(Client(world, options_of(0)).ready());
    EXPECT_TRUE(Client(world, options_of(1)).ready());
}

TEST_F(DiscoveryService, CanKeepToTheListenerThatWasAsked) {
    add_private_subsystem(1);
    Client limited(world, for_discovery(1), true);
    Client unlimited(world, for_discovery(1, 2), true);
    world.settings.ports[0].discovers_only_itself = true;
    world.apply();
    EXPECT_EQ(limited.notices, Numbers{discovery_changed});
    EXPECT_EQ(entries(limited), (Lines{"3 discovery 10.0.1.1", "2 disks 10.0.1.1"}));
    EXPECT_EQ(entries(unlimited).size(), 4);
}

TEST_F(DiscoveryService, GivesAWildcardAsTheAddressThatTheHostUsed) {
    world.settings.ports = {{.id = 1, .endpoint = world.settings.ports[0].endpoint.wildcard()}};
    world.apply();
    Client client(world, for_discovery(0, 2));
    EXPECT_EQ(entries(client), (Lines{"3 discovery 10.0.2.1", "2 disks 10.0.2.1"}));
}

TEST_F(DiscoveryService, CanBeReadInAnyPieces) {
    Client client(world, for_discovery(0));
    Bytes whole = client.admin(order::get_log(NVME_LOG_LID_DISCOVER, 4096)).data;
    whole.resize(8192);
    for (const int offset : {4, 1020, 1024, 2044, 4092, 4096}) {
        for (const int bytes : {4, 8, 1024, 1032, 4096}) {
            const Answer piece = client.admin(order::get_log(NVME_LOG_LID_DISCOVER, bytes, offset));
            EXPECT_TRUE(piece.data == Bytes(whole.begin() + offset, whole.begin() + offset + bytes))
                << bytes << " at " << offset;
        }
    }
    for (const uint64_t offset : {uint64_t{2}, uint64_t{4100}, UINT64_MAX - 3}) {
        EXPECT_TRUE(
            is(client.admin(order::get_log(NVME_LOG_LID_DISCOVER, 4, offset)), status::invalid_field));
    }
}

TEST_F(DiscoveryService, TellsOnlyTheHostsWhoseLogHasChanged) {
    Client stranger(world, for_discovery(0), true);
    Client owner(world, for_discovery(1), true);
    const auto generation = [](Client& client) {
        return client.admin(order::get_log(NVME_LOG_LID_DISCOVER, 20)).as<uint64_t>();
    };
    const uint64_t before = generation(owner);
    add_private_subsystem(1);
    EXPECT_EQ(owner.notices, Numbers{discovery_changed});
    EXPECT_GT(generation(owner), before);
    EXPECT_EQ(stranger.notices, Numbers{});
    EXPECT_EQ(generation(stranger), before);
    EXPECT_EQ(entries(stranger).size(), 3);
}

TEST_F(DiscoveryService, TakesOneUpdateAsOneStep) {
    Client client(world, for_discovery(0), true);
    const auto generation = [&] {
        return client.admin(order::get_log(NVME_LOG_LID_DISCOVER, 20)).as<uint64_t>();
    };
    const uint64_t before = generation();
    world.subsystem().serial = "UNLISTED";
    world.apply();
    EXPECT_EQ(client.notices, Numbers{});

    world.settings.referrals.push_back({.address = "192.0.2.9"});
    world.settings.subsystems = {{.nqn = "nqn.2026-12.io.example:z", .allow_any_host = true, .ports = {1}},
                                 {.nqn = "nqn.2026-12.io.example:a", .allow_any_host = true, .ports = {2}}};
    world.apply();
    EXPECT_EQ(generation(), before + 1);
    EXPECT_EQ(entries(client),
              (Lines{"3 discovery 10.0.1.1", "2 z 10.0.1.1", "2 a 10.0.2.1", "1 discovery 192.0.2.9"}));
    EXPECT_EQ(client.notices, Numbers{discovery_changed});
}

TEST_F(DiscoveryService, MissesNoChangeThatAnotherHostsChangeFollows) {
    add_private_subsystem(1);
    Client owner(world, for_discovery(1), true);
    world.admin_loop().hold();
    world.settings.subsystems.back().hosts.clear();
    world.apply();
    world.settings.subsystems.back().hosts[host_nqn(2)];
    world.apply();
    world.admin_loop().hold(false);
    world.settle();
    EXPECT_EQ(owner.notices, Numbers{discovery_changed});
    EXPECT_EQ(entries(owner).size(), 3);
}

TEST_F(DiscoveryService, HasNoIoQueuesAndDropsAnIdleHost) {
    const std::string nqn(spec::discovery_nqn);
    BareQueue admin(world);
    const auto id = static_cast<uint16_t>(admin.connect(0, nqn).result());
    EXPECT_TRUE(ok(admin.enable()));
    EXPECT_TRUE(is(BareQueue(world, {route_of(0, 1), 1, id}).connect(0, nqn), status::connect_invalid));
    EXPECT_TRUE(is(admin.run(order::identify(NVME_IDENTIFY_CNS_NS, 1)), status::invalid_field));
    EXPECT_TRUE(is(admin.run(order::get_log(NVME_LOG_LID_SMART, 512)), status::invalid_log_page));
    world.advance(121s);
    EXPECT_TRUE(admin.queue().closed());
}

}  // namespace
}  // namespace nvmeofd::sim
