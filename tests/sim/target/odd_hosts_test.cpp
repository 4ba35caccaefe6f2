#include "nvmf/spec/rdma_cm.hpp"
#include "tests/sim/target/rig.hpp"

// Hosts that break the protocol, or bend it.
namespace nvmeofd::sim {
namespace {

/// Each test runs beside a well-behaved host, which starts with writes in flight on both pollers.
class OddHost : public Served {
protected:
    static constexpr unsigned bystander_host = 7;

    explicit OddHost(const WorldOptions& options = {})
        : Served(options), bystander_(world, with_queues(bystander_host, 2), true) {
        for (uint8_t index = 0; index < 8; ++index) {
            Order write = write_of(index + 1, blocks_of(index));
            writes_.push_back(bystander_.start_io(index < 4 ? in_capsule(write) : write, index % 2));
        }
    }

    void TearDown() override {
        disk.stall(false);
        ASSERT_TRUE(bystander_.ready());
        for (size_t index = 0; index < writes_.size(); ++index) {
            EXPECT_TRUE(ok(writes_[index].wait()));
            EXPECT_TRUE(brought(bystander_.io(read_of(blocks_of(index)), index % 2), index + 1));
        }
        EXPECT_EQ(bystander_.notices, Numbers{});
        EXPECT_TRUE(brought(bystander_.admin(order::get_log(NVME_LOG_LID_ERROR, 64)), 0));
    }

    static Extent blocks_of(uint64_t index) { return {4096 + 8 * index, 8}; }
    uint16_t bystander_id() { return bystander_.controller().info().id; }

    static host::QueueOptions io_queue(uint16_t controller_id, uint16_t queue_id = 1, unsigned host = 0) {
        return {.route = route_of(host, 1), .queue_id = queue_id, .controller_id = controller_id};
    }

    /// Returns the controller's id.
    static uint16_t bring_up(BareQueue& admin) {
        const Answer connected = admin.connect();
        EXPECT_TRUE(ok(connected));
        EXPECT_TRUE(ok(admin.enable()));
        return connected.result();
    }

    static Order connect_order(const host::Identity& who = identity_of(0),
                               uint16_t controller = spec::any_controller) {
        return {host::command::connect(0, 31), host::command::connect_data(who, subsystem_nqn, controller)};
    }

    testing::AssertionResult is_rejected(const host::QueueOptions& options, spec::CmStatus expected) {
        BareQueue bare(world, options);
        const std::string reason = bare.queue().failure().value_or(host::Failure{}).reason;
        if (reason.find(spec::describe(expected)) != std::string::npos) return testing::AssertionSuccess();
        return testing::AssertionFailure() << "it heard: " << reason;
    }

    static host::QueueOptions asking(const spec::CmRequest& request) {
        return {.route = route_of(0, 1), .private_data = bytes_of(request)};
    }

private:
    Client bystander_;
    std::vector<Pending> writes_;
};

// The connection manager

TEST_F(OddHost, IsToldWhatIsWrongWithItsRequest) {
    using spec::CmStatus;
    EXPECT_TRUE(is_rejected(asking({1, 0, 32, 31}), CmStatus::invalid_record_format));
    EXPECT_TRUE(is_rejected(asking({0, 1025, 32, 31}), CmStatus::invalid_queue_id));
    EXPECT_TRUE(is_rejected(asking({0, 0, 32, 0}), CmStatus::invalid_send_queue_size));
    EXPECT_TRUE(is_rejected(asking({0, 1, 257, 256}), CmStatus::invalid_send_queue_size));
    EXPECT_TRUE(is_rejected(asking({0, 1, 32, 0xffff}), CmStatus::invalid_send_queue_size));
    EXPECT_TRUE(is_rejected(asking({0, 0, 0, 31}), CmStatus::invalid_receive_queue_size));
    EXPECT_TRUE(is_rejected({.route = route_of(0, 1), .read_depths = rdma::ReadDepths{}},
                            CmStatus::invalid_inbound_read_depth));
    EXPECT_EQ(world.report().rejected, 7);
}

struct OddHostOnIwarp : OddHost {
    OddHostOnIwarp() : OddHost(WorldOptions{.profiles = {Profile::iwarp(), Profile::iwarp()}}) {}
};

TEST_F(OddHostOnIwarp, IsRejectedForShortPrivateData) {
    EXPECT_TRUE(is_rejected({.route = route_of(0, 1), .private_data = filled(31, 0)},
                            spec::CmStatus::invalid_length));
}

TEST_F(OddHost, MayOfferAnInitiatorDepthAsEsxiDoes) {
    BareQueue admin(world, {.route = route_of(0, 1), .read_depths = rdma::ReadDepths{16, 16}});
    EXPECT_TRUE(ok(admin.connect()));
}

TEST_F(OddHost, ThatSaysNothingIsDisconnected) {
    BareQueue silent(world);
    world.advance(59s);
    EXPECT_TRUE(silent.queue().connected());
    world.advance(2s);
    EXPECT_TRUE(silent.queue().closed());
    EXPECT_EQ(ended(CloseCode::connect_timeout), 1);
}

struct Flood : OddHost {
    static WorldOptions few_connections() {
        WorldOptions options;
        options.transport.max_connections = 16;
        return options;
    }

    Flood() : OddHost(few_connections()) {}

    /// Returns how many were accepted.
    size_t open(unsigned host, size_t count) {
        size_t accepted = 0;
        while (count--) {
            accepted += flood.emplace_back(world, host::QueueOptions{route_of(host, 1)}).queue().connected();
        }
        return accepted;
    }

    std::deque<BareQueue> flood;
};

TEST_F(Flood, FromOneAddressLeavesHalfOfTheConnectionsToOthers) {
    EXPECT_EQ(open(0, 50), 8);
    EXPECT_TRUE(Client(world, options_of(1)).ready());
    EXPECT_LE(logged("rejected a connection"), 20);
}

TEST_F(Flood, FromManyAddressesStopsAtTheLimitAndPasses) {
    EXPECT_EQ(open(0, 8) + open(1, 8), 13);  // the bystander has three
    EXPECT_TRUE(is_rejected({route_of(2, 1)}, spec::CmStatus::no_resources));
    world.advance(61s);
    EXPECT_TRUE(Client(world, options_of(2)).ready());
}

TEST_F(Flood, GainsNothingByNamingAHostThatHasAKey) {
    world.subsystem().hosts[host_nqn(0)] = some_credentials();
    world.apply();
    ASSERT_EQ(open(0, 8), 8);
    for (BareQueue& impostor : flood) EXPECT_TRUE(ok(impostor.connect()));
    world.settle();
    EXPECT_EQ(open(0, 1), 0);
    EXPECT_EQ(logged(host_nqn(0)), 0);
}

// Capsules and their data

TEST_F(OddHost, LosesItsConnectionForACapsuleThatIsTooShort) {
    uint64_t closed = 0;
    for (const size_t bytes : {4, 63}) {
        Client client(world);
        Order write = in_capsule(write_of(9));
        write.capsule_bytes = bytes;
        EXPECT_FALSE(client.io(write).answered) << bytes;
        EXPECT_EQ(ended(CloseCode::protocol_error), ++closed) << bytes;
    }
    EXPECT_TRUE(holds(disk, {}, 0));
}

/// The NIC fails the queue pair itself, so the reason depends on which of its reports comes first.
TEST_F(OddHost, LosesItsConnectionForACapsuleThatIsTooLong) {
    Client client(world);
    Order write = in_capsule(write_of(9));
    write.capsule_bytes = 64 + 4096 + 1;
    EXPECT_FALSE(client.io(write).answered);
    world.settle();
    EXPECT_EQ(pollers_of(0).size(), 0);
    EXPECT_TRUE(holds(disk, {}, 0));
}

TEST_F(OddHost, IsRefusedAnSglThatDisagreesWithItsCommand) {
    Client client(world);
    for (const uint32_t length : {0, 511, 512, 1025, 0xff'ffff}) {
        const auto resize = [length](spec::Command& command) {
            command.sgl = spec::Sgl::keyed(command.sgl.address, length, command.sgl.key());
        };
        EXPECT_TRUE(is(client.io(spoilt(write_of(9, {0, 2}), resize)), status::sgl_length_invalid)) << length;
        EXPECT_TRUE(is(client.io(spoilt(read_of({0, 2}), resize)), status::sgl_length_invalid)) << length;
    }
    const auto retype = [](spec::Command& command) { command.sgl.rest ^= uint64_t{0x60} << 56; };
    EXPECT_TRUE(is(client.io(spoilt(write_of(9), retype)), status::sgl_type_invalid));
    EXPECT_TRUE(is(client.io(in_capsule(read_of())), status::sgl_type_invalid));
    const auto as_prp = [](spec::Command& command) { command.flags = 0; };
    EXPECT_TRUE(is(client.io(spoilt(write_of(9), as_prp)), status::invalid_field));
    EXPECT_TRUE(holds(disk, {0, 2}, 0));
}

TEST_F(OddHost, CannotWriteBytesThatItDidNotSend) {
    Client client(world);
    const auto describing = [](uint64_t offset, uint32_t length) {
        return spoilt(in_capsule(write_of(9, {0, 2})), [=](spec::Command& command) {
            command.sgl = spec::Sgl::in_capsule(offset, length);
            command.cdw12 = length / 512 - 1;
        });
    };
    Order cut_short = in_capsule(write_of(9, {0, 8}));
    cut_short.capsule_bytes = 64 + 512;
    EXPECT_TRUE(is(client.io(cut_short), status::sgl_length_invalid));
    EXPECT_TRUE(is(client.io(describing(0, 4096)), status::sgl_length_invalid));
    EXPECT_TRUE(is(client.io(describing(512, 1024)), status::sgl_length_invalid));
    EXPECT_TRUE(is(client.io(describing(1025, 512)), status::sgl_offset_invalid));
    EXPECT_TRUE(is(client.io(describing(UINT64_MAX - 511, 512)), status::sgl_offset_invalid));
    EXPECT_TRUE(holds(disk, {0, 8}, 0));

    EXPECT_TRUE(ok(client.io(describing(512, 512))));
    EXPECT_TRUE(holds(disk, {}, 9));
}

TEST_F(OddHost, LosesItsConnectionForAKeyThatItsOwnNicRefuses) {
    const auto wrong_key = [](spec::Command& command) { command.sgl.rest ^= uint64_t{0x7fff'0000} << 24; };
    for (const Order& order : {write_of(9), read_of()}) {
        EXPECT_FALSE(Client(world).io(spoilt(order, wrong_key)).answered);
    }
    EXPECT_TRUE(holds(disk, {}, 0));
}

TEST_F(OddHost, CannotReachPastTheEndOfANamespace) {
    Client client(world);
    for (const Extent blocks : {Extent{8191, 2}, {8192, 1}, {UINT64_MAX, 2}, {uint64_t{1} << 55, 1}}) {
        for (const Order& order :
             {read_of(blocks), write_of(9, blocks), order::write_zeroes(1, blocks), order::verify(1, blocks),
              order::compare(1, blocks.first, filled(512 * blocks.count, 0)),
              order::deallocate(1, {{4096, 64}, blocks}), order::copy(1, {blocks}, 0),
              order::copy(1, {{0, blocks.count}}, blocks.first)}) {
            EXPECT_TRUE(is(client.io(order), status::lba_out_of_range)) << int{order.command.opcode};
        }
    }
    EXPECT_TRUE(ok(client.io(read_of({8191, 1}))));
    EXPECT_TRUE(is(client.io(read_of({0, 2049})), status::invalid_field));  // above MDTS
}

TEST_F(OddHost, IsRefusedUnknownNamespacesAndOpcodes) {
    Client client(world);
    for (const uint32_t nsid : {0U, 2U, 4097U, UINT32_MAX}) {
        EXPECT_TRUE(is(client.io(read_of({}, nsid)), status::invalid_namespace)) << nsid;
        EXPECT_TRUE(is(client.io(order::flush(nsid)), status::invalid_namespace)) << nsid;
    }
    EXPECT_TRUE(is(client.io({{.opcode = 0x80, .nsid = 1}}), status::invalid_opcode));
    EXPECT_TRUE(is(client.io({host::command::set_property(NVME_REG_CC, 0)}), status::invalid_opcode));
    EXPECT_TRUE(is(client.admin({{.opcode = nvme_admin_format_nvm, .nsid = 1}}), status::invalid_opcode));
}

TEST_F(OddHost, CannotWriteThroughItsAdminQueue) {
    Client client(world);
    ASSERT_TRUE(ok(client.admin(order::set_feature(NVME_FEAT_FID_WRITE_PROTECT, 0, 1))));
    const Order fused{{.opcode = nvme_admin_keep_alive, .flags = spec::psdt_sgl | spec::fuse_first}};
    EXPECT_TRUE(is(client.admin(fused), status::invalid_field));
    EXPECT_TRUE(is(client.admin(write_of(9)), status::invalid_opcode));
}

TEST_F(OddHost, LosesItsConnectionForMoreCommandsThanItsQueueHolds) {
    BareQueue admin(world);
    host::QueueOptions options = io_queue(bring_up(admin));
    options.private_data = bytes_of(spec::CmRequest{0, 1, 4, 3});
    BareQueue io(world, options);
    ASSERT_TRUE(
        ok(io.run({host::command::connect(1, 3),
                   host::command::connect_data(identity_of(0), subsystem_nqn, options.controller_id)})));

    disk.stall();
    for (int count = 0; count < 4; ++count) io.start(read_of());
    world.settle();
    EXPECT_TRUE(io.queue().connected());
    EXPECT_FALSE(io.run(read_of()).answered);
    EXPECT_EQ(ended(CloseCode::protocol_error), 1);
    EXPECT_TRUE(ok(admin.run({{.opcode = nvme_admin_keep_alive}})));
}

// Connect

TEST_F(OddHost, GetsNothingBeforeConnectAndEnable) {
    BareQueue admin(world);
    const Order identify = order::identify(NVME_IDENTIFY_CNS_CTRL);
    EXPECT_TRUE(is(admin.run(identify), status::sequence_error));
    EXPECT_TRUE(is(admin.enable(), status::sequence_error));
    const auto controller = static_cast<uint16_t>(admin.connect().result());
    EXPECT_TRUE(is(admin.run(identify), status::sequence_error));

    BareQueue io(world, io_queue(controller));
    EXPECT_TRUE(is(io.run(in_capsule(write_of(9))), status::sequence_error));
    EXPECT_TRUE(is(io.connect(), status::sequence_error));
    EXPECT_TRUE(ok(admin.enable()));
    EXPECT_TRUE(ok(io.connect()));
    EXPECT_TRUE(brought(io.run(read_of()), 0));
}

TEST_F(OddHost, GetsOneControllerHoweverOftenItSendsConnect) {
    BareQueue admin(world);
    Pending first = admin.start(connect_order());
    Pending second = admin.start(connect_order());
    EXPECT_TRUE(ok(first.wait()));
    EXPECT_TRUE(is(second.wait(), status::sequence_error));
    EXPECT_TRUE(is(admin.connect(), status::sequence_error));
    EXPECT_EQ(world.target().controllers().size(), 2);
}

TEST_F(OddHost, CannotJoinAnotherHostsController) {
    BareQueue io(world, io_queue(bystander_id(), 3));
    const Answer refusal = io.connect();
    EXPECT_TRUE(is(refusal, status::code_of(status::connect_invalid)));
    EXPECT_EQ(refusal.result(), spec::connect_error_in_data | offsetof(nvmf_connect_data, cntlid));
    EXPECT_TRUE(is(io.run(read_of()), status::sequence_error));

    BareQueue twin(world, io_queue(bystander_id(), 1));
    EXPECT_TRUE(is(twin.connect(bystander_host), status::code_of(status::sequence_error)));
    BareQueue beyond(world, io_queue(bystander_id(), 3));
    EXPECT_TRUE(is(beyond.connect(bystander_host), status::connect_invalid));
}

TEST_F(OddHost, IsToldWhichFieldOfConnectIsWrong) {
    BareQueue admin(world);
    const auto blamed = [&](const Order& order) {
        const Answer answer = admin.run(order);
        EXPECT_TRUE(is(answer, status::connect_invalid));
        return answer.result();
    };
    const auto with = [](uint32_t cdw10, uint32_t cdw11) {
        return spoilt(connect_order(), [=](spec::Command& command) {
            command.cdw10 = cdw10;
            command.cdw11 = cdw11;
        });
    };
    EXPECT_TRUE(is(admin.run(with(1, 31)), status::connect_format));
    EXPECT_EQ(blamed(with(1 << 16, 31)), 42);
    EXPECT_EQ(blamed(with(0, 0)), 44);
    EXPECT_EQ(blamed(with(0, 32)), 44);
    EXPECT_EQ(blamed(connect_order(identity_of(0), 5)), 0x10000 + 16);
    EXPECT_EQ(blamed(connect_order({std::string(256, 'x')})), 0x10000 + 512);
    EXPECT_EQ(admin.connect(0, "nqn.2026-12.io.example:none").result(), 0x10000 + 256);
    EXPECT_TRUE(ok(admin.connect()));
}

TEST_F(OddHost, CanNeitherForgeNorFloodTheLog) {
    BareQueue admin(world);
    const size_t before = world.log().size();
    for (int count = 0; count < 100; ++count) EXPECT_FALSE(admin.connect(0, "x\"\n\x1b[2Jerror").ok());
    EXPECT_EQ(logged(R"("x\"\x0a\x1b[2Jerror")"), 20);
    EXPECT_LE(world.log().size() - before, 21);  // and the bystander's arrival

    world.advance(10s);
    admin.connect(0, "x");
    EXPECT_EQ(logged("80 messages"), 1);
}

// Lawful oddities

/// As SPDK's initiator of 2016 does.
TEST_F(OddHost, MayUseAnyDescriptorFlagOneReadAtATimeAndEveryEntry) {
    BareQueue admin(world);
    const uint16_t controller = bring_up(admin);
    BareQueue io(world, {.route = route_of(0, 1),
                         .queue_id = 1,
                         .depth = 127,
                         .private_data = bytes_of(spec::CmRequest{0, 1, 127, 126, 0}),
                         .read_depths = rdma::ReadDepths{1, 1}});
    ASSERT_TRUE(ok(io.run({host::command::connect(1, 126, 10'000),
                           host::command::connect_data(identity_of(0), subsystem_nqn, controller)})));

    disk.stall();
    std::vector<Pending> writes;
    for (uint64_t block = 0; block < 127; ++block) {
        const auto with_metadata_sgl = [](spec::Command& command) { command.flags = 0x80; };
        writes.push_back(io.start(spoilt(write_of(9, {block}), with_metadata_sgl)));
    }
    world.settle();
    disk.stall(false);
    for (Pending& write : writes) EXPECT_TRUE(ok(write.wait()));
    EXPECT_TRUE(holds(disk, {0, 127}, 9));
    EXPECT_EQ(world.fabric().counters().reads_beyond_depth, 0);
    EXPECT_EQ(world.fabric().counters().invalidations, 0);
}

TEST_F(OddHost, MayReadTheDiscoveryLogStraightAfterEnabling) {
    BareQueue admin(world);
    ASSERT_TRUE(ok(admin.connect(0, std::string(spec::discovery_nqn))));
    admin.start({host::command::set_property(NVME_REG_CC, spec::cc_enable)});
    const Answer log = admin.run(order::get_log(NVME_LOG_LID_DISCOVER, 4096));
    ASSERT_TRUE(ok(log));
    const auto entry = log.as<nvmf_disc_log_entry>(2048);
    EXPECT_EQ(spec::text_of(entry.traddr), "10.0.1.1");
    EXPECT_EQ(spec::text_of(entry.trsvcid), "4420");
}

TEST_F(OddHost, MayOfferMoreThanItsDeallocateNeedsAsLinuxDoes) {
    Client client(world);
    ASSERT_TRUE(ok(client.io(write_of(9, {0, 8}))));
    Order deallocate = order::deallocate(1, {{0, 8}});
    deallocate.data.resize(4096, std::byte{0xff});
    deallocate.carriage = Carriage::keyed_invalidate;
    EXPECT_TRUE(ok(client.io(deallocate)));
    EXPECT_TRUE(holds(disk, {0, 8}, 0));
    EXPECT_EQ(world.fabric().counters().invalidations, 1);
}

TEST_F(OddHost, SeesTheHeadAdvanceUnlessItAsksNotTo) {
    const Order get_version{host::command::get_property(NVME_REG_VS)};
    BareQueue counted(world, {.route = route_of(0, 1), .depth = 3});
    EXPECT_EQ(counted.connect().completion.sq_head, 1);
    for (const uint16_t head : {2, 3, 0, 1}) EXPECT_EQ(counted.run(get_version).completion.sq_head, head);

    BareQueue uncounted(world);
    const auto no_flow_control = [](spec::Command& command) { command.cdw11 |= 1 << 18; };
    EXPECT_EQ(uncounted.run(spoilt(connect_order(), no_flow_control)).completion.sq_head, 0xffff);
    EXPECT_EQ(uncounted.run(get_version).completion.sq_head, 0xffff);
}

}  // namespace
}  // namespace nvmeofd::sim
