// NVMe/TCP's PDUs, and hosts that send wrong ones, stall or stop reading.

#include "tests/sim/target/tcp_rig.hpp"

namespace nvmeofd::sim {
namespace {

using pdu::FatalError;
using pdu::PduType;

template <class Field>
Bytes with_field(Bytes bytes, size_t offset, Field value) {
    std::memcpy(&bytes.at(offset), &value, sizeof value);
    return bytes;
}

class TcpStream : public OnTcp {
protected:
    using OnTcp::OnTcp;

    /// Whether the connection gets this termination request, with the start of the PDU, and is then closed.
    testing::AssertionResult terminates(RawConnection& connection, const Bytes& sent, FatalError error,
                                        uint32_t information = 0) {
        connection.send(sent);
        const Bytes request = connection.next_pdu();
        if (request.size() <= sizeof(pdu::Termination) || request.size() > 152)
            return testing::AssertionFailure() << "a PDU of " << request.size() << " bytes came";
        const auto header = pdu::load<pdu::Termination>(request.data());
        if (header.header.type != PduType::controller_termination || header.error != error ||
            pdu::load<uint32_t>(&request[10]) != information)
            return testing::AssertionFailure() << "it reported " << describe(header);
        if (!std::equal(request.begin() + sizeof header, request.end(), sent.begin()))
            return testing::AssertionFailure() << "it quoted other bytes";
        return testing::AssertionResult(connection.ended()) << "it stayed open";
    }
};

TEST_F(TcpStream, MovesDataOfEverySizeWithAnyDigests) {
    uint8_t value = 0;
    for (const int digests : {0, 1, 2, 3}) {
        host::ControllerOptions options = options_of(0);
        options.route.tcp = {(digests & 1) != 0, (digests & 2) != 0};
        Client client(world, options);
        for (const uint32_t blocks : {1, 8, 9, 32, 33, 257, 2048}) {
            Order write = write_of(++value, {3, blocks});
            EXPECT_TRUE(ok(client.io(blocks <= 32 ? in_capsule(write) : write)));
            EXPECT_TRUE(holds(disk, {3, blocks}, value));
            EXPECT_TRUE(brought(client.io(read_of({3, blocks})), value));
        }
    }
}

TEST_F(TcpStream, WorksOneByteAtATime) {
    world.wire().limit_steps(1);
    host::ControllerOptions options = options_of(0);
    options.route.tcp = {true, true};
    Client client(world, options);
    EXPECT_TRUE(ok(client.io(in_capsule(write_of(1)))));
    EXPECT_TRUE(ok(client.io(write_of(2, {1, 1}))));
    EXPECT_TRUE(brought(client.io(read_of()), 1));
    EXPECT_TRUE(brought(client.io(read_of({1, 1})), 2));
}

TEST_F(TcpStream, AdvertisesWhatLinuxInsistsOn) {
    RawConnection connection(world);
    const pdu::Initialization response = connection.initialize(pdu::both_digests, 3);
    EXPECT_EQ(response.digests, pdu::both_digests);
    EXPECT_EQ(response.alignment, 0);
    EXPECT_EQ(response.limit, MiB);

    Client client(world);
    const auto id = client.admin(order::identify(NVME_IDENTIFY_CNS_CTRL)).as<nvme_id_ctrl>();
    EXPECT_EQ(id.sgls, 0x100001U);
    EXPECT_EQ(id.ioccsz, 1028U);
    EXPECT_EQ(id.msdbd, 1);
    EXPECT_EQ(id.mdts, 8);
}

TEST_F(TcpStream, PadsItsDataAsTheHostAsks) {
    RawQueue queue(world, pdu::header_digest, 0, 31);
    queue.send(queue.capsule(command_on(nvme_cmd_read), {}, 512));
    const auto data = queue.expect<pdu::DataPdu>(PduType::controller_data);
    EXPECT_EQ(data.header.data_offset, 128);
    EXPECT_EQ(data.header.bytes, 128U + 512);
    EXPECT_EQ(data.header.flags, pdu::header_digest | pdu::last_pdu);
    EXPECT_EQ(queue.response().sq_head, 2);
}

TEST_F(TcpStream, LeavesOutAReadsResponseOnlyWithoutFlowControl) {
    RawQueue queue(world, 0, 0, 0, spec::connect_without_flow_control);
    queue.send(queue.capsule(command_on(nvme_cmd_read), {}, 512));
    EXPECT_EQ(queue.expect<pdu::DataPdu>(PduType::controller_data).header.flags,
              pdu::last_pdu | pdu::implies_success);
    EXPECT_TRUE(queue.next_pdu().empty());
}

TEST_F(TcpStream, FillsTheBufferOfACommandThatHasNoData) {
    Client client(world);
    EXPECT_TRUE(brought(
        client.admin({{.opcode = nvme_admin_get_features, .cdw10 = NVME_FEAT_FID_KATO}, room_for(64)}), 0));
}

TEST_F(TcpStream, TakesDataInSeveralPdusBetweenOtherCommands) {
    RawQueue queue(world, pdu::both_digests);
    const pdu::DataPdu first = queue.start_write({0, 2}, 1);
    const pdu::DataPdu second = queue.start_write({2, 1}, 2);
    queue.send(queue.data_for(first, filled(512, 1)) + queue.data_for(second, filled(512, 2)));
    EXPECT_EQ(queue.response().command_id, 2);
    EXPECT_TRUE(holds(disk, {0, 2}, 0));
    queue.send(queue.data_for(first, filled(512, 1), 512));
    EXPECT_EQ(queue.response().status(), 0);
    EXPECT_TRUE(holds(disk, {0, 2}, 1));
}

TEST_F(TcpStream, RefusesABadInitialization) {
    const Bytes good =
        bytes_of(pdu::Initialization{pdu::Initialization::header_for(PduType::connection_request)});
    const std::vector<std::tuple<Bytes, FatalError, uint32_t>> cases{
        {with_field(good, 0, PduType::command), FatalError::sequence, 0},
        {with_field(good, 0, PduType::host_data), FatalError::sequence, 0},
        {with_field(good, 2, uint8_t{24}), FatalError::invalid_field, 2},
        {with_field(good, 4, UINT32_MAX), FatalError::invalid_field, 4},
        {with_field(good, 8, uint16_t{1}), FatalError::unsupported_parameter, 8},
        {with_field(good, 10, uint8_t{32}), FatalError::invalid_field, 10}};
    for (const auto& [request, error, information] : cases) {
        RawConnection connection(world);
        EXPECT_TRUE(terminates(connection, request, error, information));
    }
    RawConnection twice(world);
    twice.initialize();
    EXPECT_TRUE(terminates(twice, good, FatalError::sequence));
}

TEST_F(TcpStream, RefusesDataBeforeConnect) {
    RawConnection connection(world);
    connection.initialize();
    EXPECT_TRUE(terminates(connection, connection.data_for({}, filled(512, 1)), FatalError::sequence));
}

TEST_F(TcpStream, ABadPduClosesItsConnectionAloneAndWritesNothing) {
    using Make = std::function<Bytes(RawQueue&)>;
    const auto write = [](RawQueue& queue, size_t bytes = 512) {
        return queue.capsule(command_on(nvme_cmd_write), filled(bytes, 9));
    };
    const auto data = [](RawQueue& queue, size_t bytes = 1024, uint32_t offset = 0) {
        return queue.data_for(queue.start_write({0, 2}), filled(bytes, 9), offset);
    };
    const std::vector<std::tuple<const char*, Make, FatalError, uint32_t>> cases{
        {"unknown type", [&](auto& q) { return with_field(write(q), 0, uint8_t{8}); },
         FatalError::invalid_field, 0},
        {"a controller's type", [&](auto& q) { return with_field(write(q), 0, PduType::response); },
         FatalError::invalid_field, 0},
        {"digest not agreed", [&](auto& q) { return with_field(write(q), 1, pdu::data_digest); },
         FatalError::invalid_field, 1},
        {"header length", [&](auto& q) { return with_field(write(q), 2, uint8_t{255}); },
         FatalError::invalid_field, 2},
        {"data within the header", [&](auto& q) { return with_field(write(q), 3, uint8_t{8}); },
         FatalError::invalid_field, 3},
        {"shorter than its header", [&](auto& q) { return with_field(write(q), 4, 8U); },
         FatalError::invalid_field, 4},
        {"data beyond its end", [&](auto& q) { return with_field(write(q, 4), 3, uint8_t{200}); },
         FatalError::invalid_field, 4},
        {"4 GiB", [&](auto& q) { return with_field(write(q), 4, UINT32_MAX); }, FatalError::limit_exceeded,
         0},
        {"capsule too large", [&](auto& q) { return write(q, 16 * KiB + 4); }, FatalError::limit_exceeded, 0},
        {"no R2T", [&](auto& q) { return q.data_for({}, filled(512, 9)); }, FatalError::sequence, 0},
        {"unknown tag", [&](auto& q) { return with_field(data(q), 10, uint16_t{0xffff}); },
         FatalError::sequence, 0},
        {"other command", [&](auto& q) { return with_field(data(q), 8, uint16_t{8}); },
         FatalError::invalid_field, 8},
        {"other length", [&](auto& q) { return with_field(data(q), 16, 512U); }, FatalError::invalid_field,
         16},
        {"no data", [&](auto& q) { return data(q, 0); }, FatalError::invalid_field, 16},
        {"gap", [&](auto& q) { return data(q, 512, 512); }, FatalError::out_of_range, 0},
        {"offset that wraps", [&](auto& q) { return data(q, 1024, UINT32_MAX - 511); },
         FatalError::out_of_range, 0},
        {"beyond the buffer", [&](auto& q) { return data(q, 8 * KiB); }, FatalError::out_of_range, 0}};

    Client neighbour(world, options_of(1));
    for (const auto& [name, make, error, information] : cases) {
        RawQueue queue(world);
        EXPECT_TRUE(terminates(queue, make(queue), error, information)) << name;
        EXPECT_TRUE(ok(queue.admin.admin({{.opcode = nvme_admin_keep_alive}}))) << name;
        EXPECT_TRUE(brought(neighbour.io(read_of()), 0)) << name;
    }
    EXPECT_EQ(writes_to_disk(), 0U);
    EXPECT_EQ(ended(CloseCode::protocol_error), cases.size());
}

TEST_F(TcpStream, RefusesDataForACommandThatHasItAlready) {
    RawQueue queue(world);
    disk.stall();
    const pdu::DataPdu request = queue.start_write({0, 1});
    queue.send(queue.data_for(request, filled(512, 1)));
    EXPECT_TRUE(terminates(queue, queue.data_for(request, filled(512, 2)), FatalError::sequence));
    disk.stall(false);
    world.settle();
    EXPECT_TRUE(holds(disk, {0, 1}, 1));
}

TEST_F(TcpStream, RefusesMoreCommandsThanTheQueueHas) {
    RawQueue queue(world);
    disk.stall();
    const Bytes read = queue.capsule(command_on(nvme_cmd_read), {}, 512);
    for (int count = 0; count < 32; ++count) queue.send(read);
    EXPECT_TRUE(terminates(queue, read, FatalError::sequence));
}

TEST_F(TcpStream, FinishesAPduThatItHasBegunBeforeATerminationRequest) {
    RawQueue queue(world);
    queue.send(queue.capsule(command_on(nvme_cmd_read, {0, 2048}), {}, MiB));
    queue.send(filled(8, 0xff));
    EXPECT_EQ(queue.next_pdu().size(), 24 + MiB);
    EXPECT_EQ(queue.response().status(), 0);
    EXPECT_EQ(queue.expect<pdu::Termination>(PduType::controller_termination).error,
              FatalError::invalid_field);
}

TEST_F(TcpStream, AHostThatDoesNotReadItsTerminationRequestIsClosed) {
    RawQueue queue(world);
    queue.send(queue.capsule(command_on(nvme_cmd_read, {0, 2048}), {}, MiB));
    queue.send(filled(8, 0xff));
    world.advance(1100ms);
    EXPECT_TRUE(queue.next_pdu().empty());
    EXPECT_TRUE(queue.ended());
}

TEST_F(TcpStream, TakesAHostsTerminationRequestWithAnyStatus) {
    RawQueue queue(world, pdu::both_digests);
    queue.send(bytes_of(pdu::Termination{{PduType::host_termination, 0, 24, 0, 24}, FatalError{0xffff}}));
    EXPECT_TRUE(queue.next_pdu().empty());
    EXPECT_TRUE(queue.ended());
    EXPECT_EQ(logged("the host reported an unknown error (status 65535"), 1U);
}

TEST_F(TcpStream, FailsACommandWhoseSglDoesNotFitAndReadsOn) {
    using spec::Sgl;
    const std::vector<std::tuple<uint8_t, Sgl, size_t, Status>> cases{
        {nvme_cmd_write, Sgl::in_capsule(0, 512), 256, status::sgl_length_invalid},
        {nvme_cmd_write, Sgl::in_capsule(0, 512), 1024, status::sgl_length_invalid},
        {nvme_cmd_write, Sgl::in_capsule(0, 512), 0, status::sgl_length_invalid},
        {nvme_cmd_write, Sgl::in_capsule(UINT64_MAX, 512), 512, status::sgl_offset_invalid},
        {nvme_cmd_write, Sgl::transport(512), 512, status::sgl_type_invalid},
        {nvme_cmd_write, Sgl::keyed(0, 512, 1), 0, status::sgl_type_invalid},
        {nvme_cmd_read, Sgl::in_capsule(0, 512), 512, status::sgl_type_invalid},
        {nvme_cmd_write, Sgl::transport(1024), 0, status::sgl_length_invalid},
        {nvme_cmd_write, Sgl::transport(UINT32_MAX), 0, status::invalid_field},
        {nvme_cmd_read, Sgl::transport(UINT32_MAX), 0, status::invalid_field},
        {nvme_cmd_dsm, Sgl::transport(MiB + 4), 0, status::invalid_field}};
    RawQueue queue(world, pdu::both_digests);
    spec::Command command;
    for (const auto& [opcode, sgl, bytes, expected] : cases) {
        command = command_on(opcode);
        command.sgl = sgl;
        queue.send(queue.framed(pdu::CommandPdu{{PduType::command}, command}, filled(bytes, 9)));
        EXPECT_EQ(queue.response().status(), expected) << int{opcode} << " with " << bytes;
    }
    EXPECT_EQ(writes_to_disk(), 0U);

    command = command_on(nvme_cmd_write);
    command.sgl = Sgl::in_capsule(16, 512);
    queue.send(queue.framed(pdu::CommandPdu{{PduType::command}, command}, filled(16, 9) + filled(512, 4)));
    EXPECT_EQ(queue.response().status(), 0);
    EXPECT_TRUE(holds(disk, {0, 1}, 4));
}

TEST_F(TcpStream, AWrongHeaderDigestEndsTheConnection) {
    RawQueue queue(world, pdu::both_digests);
    Bytes write = queue.capsule(command_on(nvme_cmd_write), filled(512, 9));
    write[48] ^= std::byte{1};  // the first block
    EXPECT_TRUE(terminates(queue, write, FatalError::header_digest, pdu::load<uint32_t>(&write[72])));
    EXPECT_EQ(writes_to_disk(), 0U);
}

TEST_F(TcpStream, AWrongDataDigestFailsItsCommandAfterAllItsDataAndWritesNothing) {
    const auto damaged = [](Bytes bytes) {
        bytes[100] ^= std::byte{1};
        return bytes;
    };
    RawQueue queue(world, pdu::both_digests);
    queue.send(damaged(queue.capsule(command_on(nvme_cmd_write, {}, 41), filled(512, 9))));
    spec::Completion answer = queue.response();
    EXPECT_EQ(answer.command_id, 41);
    EXPECT_EQ(answer.status(), 0x22);

    const pdu::DataPdu request = queue.start_write({0, 2}, 42);
    queue.send(damaged(queue.data_for(request, filled(512, 9))));
    EXPECT_TRUE(queue.next_pdu().empty());
    queue.send(queue.data_for(request, filled(512, 9), 512));
    answer = queue.response();
    EXPECT_EQ(answer.command_id, 42);
    EXPECT_EQ(answer.status(), 0x22);

    // Until the digest has come, the data is not used.
    Bytes write = queue.capsule(command_on(nvme_cmd_write), filled(512, 5));
    const Bytes last{write.back()};
    write.pop_back();
    queue.send(write);
    EXPECT_EQ(writes_to_disk(), 0U);
    queue.send(last);
    EXPECT_EQ(queue.response().status(), 0);
    EXPECT_TRUE(holds(disk, {0, 1}, 5));
}

TEST_F(TcpStream, ReadsOnWhileCommandsWaitForBuffers) {
    RawQueue queue(world);
    for (uint16_t id = 0; id < 30; ++id)
        queue.send(queue.capsule(command_on(nvme_cmd_write, {0, 2048}, id), {}, MiB));
    queue.send(queue.capsule(command_on(nvme_cmd_write, {4000, 1}, 99), filled(512, 3)));
    EXPECT_TRUE(holds(disk, {4000, 1}, 3));

    unsigned asked = 0, answered = 0;
    for (Bytes next = queue.next_pdu(); !next.empty(); next = queue.next_pdu()) {
        const auto request = pdu::load<pdu::DataPdu>(next.data());
        answered += request.header.type == PduType::response;
        if (request.header.type != PduType::ready_to_transfer) continue;
        ++asked;
        queue.send(queue.data_for(request, filled(MiB, 1)));
    }
    EXPECT_EQ(asked, 30U);
    EXPECT_EQ(answered, 31U);
}

/// The world's end checks that every buffer has come back.
TEST_F(TcpStream, ClosesAtAnyPointOfAConversation) {
    for (size_t steps = 0; steps < 400; steps += 1 + steps / 16) {
        host::Controller controller(world.hosts(), [&] {
            host::ControllerOptions options = options_of(0);
            options.route.transport = Transport::tcp;
            return options;
        }());
        controller.connect();
        world.step(steps);
    }
    for (const size_t cut : {1, 24, 25, 600}) {
        RawQueue queue(world);
        const pdu::DataPdu request = queue.start_write({0, 2});
        for (uint16_t id = 10; id < 40; ++id)
            queue.send(queue.capsule(command_on(nvme_cmd_write, {0, 2048}, id), {}, MiB));
        Bytes data = queue.data_for(request, filled(1024, 1));
        data.resize(cut);
        queue.send(data);
    }
    world.settle();
    EXPECT_TRUE(world.report().connections.empty());
    EXPECT_EQ(writes_to_disk(), 0U);
}

TEST_F(TcpStream, HostsThatStopReadingOrStallHoldOnlyTheirOwnQuota) {
    RawQueue deaf(world, 0, 0);
    RawQueue stalled(world, 0, 1);
    for (uint16_t id = 0; id < 31; ++id) {
        deaf.send(deaf.capsule(command_on(nvme_cmd_read, {0, 2048}, id), {}, MiB));
        stalled.send(stalled.capsule(command_on(nvme_cmd_write, {0, 2048}, id), {}, MiB));
    }
    Bytes part = stalled.data_for(stalled.expect<pdu::DataPdu>(PduType::ready_to_transfer), filled(MiB, 9));
    part.resize(MiB / 2);
    stalled.send(part);

    Client neighbour(world, with_queues(2, 2));
    for (const size_t queue : {0, 1}) {
        Pending write = neighbour.start_io(write_of(4, {0, 2048}), queue);
        world.settle();
        EXPECT_TRUE(write.ended());
        EXPECT_TRUE(brought(neighbour.io(read_of({0, 2048}), queue), 4));
    }
    for (const transport::BufferUsage& buffers : world.report().buffers)
        EXPECT_LE(buffers.allocated, buffers.cap);
}

TEST_F(TcpStream, EachCommandsDataHasAMinuteWhateverElseArrives) {
    RawQueue queue(world);
    const Bytes data = queue.data_for(queue.start_write({0, 1}), filled(512, 1));
    for (uint16_t round = 0; round < 3; ++round) {
        queue.send(queue.data_for(queue.start_write({1, 1}, 8), filled(512, 2)));
        ASSERT_EQ(queue.response().command_id, 8);
        world.advance(19s);
    }
    queue.send({data.begin(), data.begin() + 100});
    ASSERT_FALSE(queue.ended());
    world.advance(6s);
    EXPECT_TRUE(queue.ended());
    EXPECT_EQ(logged("has not sent a command's data for 60 s"), 1U);
}

TEST_F(TcpStream, AFusedPairWithAWrongDigestMayBeRepeated) {
    RawQueue queue(world, pdu::data_digest);
    for (const size_t damaged : {0, 1}) {
        std::array commands{command_on(nvme_cmd_compare, {}, 0), command_on(nvme_cmd_write, {}, 1)};
        commands[0].flags |= spec::fuse_first;
        commands[1].flags |= spec::fuse_second;
        std::array capsules{queue.capsule(commands[0], filled(512, 0)),
                            queue.capsule(commands[1], filled(512, 6))};
        capsules.at(damaged).back() ^= std::byte{1};
        queue.send(capsules[0] + capsules[1]);
        for (const spec::Completion& response : {queue.response(), queue.response()}) {
            EXPECT_EQ(response.status(), response.command_id == damaged ? status::transient_transport_error
                                                                        : status::fused_failed);
        }
    }
    EXPECT_EQ(writes_to_disk(), 0U);
}

TEST(TcpDigest, IsCrc32c) {
    const std::string_view digits = "123456789";
    const auto bytes = std::as_bytes(std::span(digits));
    EXPECT_EQ(pdu::digest_of(bytes), 0xe3069283);
    EXPECT_EQ(pdu::digest_of(bytes.subspan(4), pdu::digest_of(bytes.first(4))), 0xe3069283);
}

/// The parameter is whether the sockets use io_uring.
class TcpReactors : public OnTcp, public testing::WithParamInterface<bool> {
protected:
    TcpReactors()
        : OnTcp([] {
              WorldOptions options = usual_options();
              options.transport.sockets_use_io_uring = GetParam();
              return options;
          }()) {}
};
INSTANTIATE_TEST_SUITE_P(Both, TcpReactors, testing::Bool());

TEST_P(TcpReactors, DropTheUnreadInputOfAHostThatHasLeft) {
    RawQueue queue(world);
    for (const size_t poller : {0, 1}) world.io_loop(poller).hold();
    queue.send(queue.capsule(command_on(nvme_cmd_write), filled(512, 1)));
    queue.close();
    world.settle();
    for (const size_t poller : {0, 1}) world.io_loop(poller).hold(false);
    world.settle();
    EXPECT_EQ(writes_to_disk(), 0U);
}

TEST_P(TcpReactors, ServeMoreConnectionsAtOnceThanABatchHas) {
    world.subsystem().io_queues = 300;
    world.apply();
    Client client(world, with_queues(0, 300, 2));
    for (const size_t poller : {0, 1}) world.io_loop(poller).hold();
    std::vector<Pending> writes;
    for (uint32_t queue = 0; queue < 300; ++queue)
        writes.push_back(client.start_io(in_capsule(write_of(7, {queue, 1})), queue));
    world.settle();
    for (const size_t poller : {0, 1}) world.io_loop(poller).hold(false);
    for (Pending& write : writes) EXPECT_TRUE(ok(write.wait()));
    EXPECT_TRUE(holds(disk, {0, 300}, 7));
}

class TcpCrowd : public OnTcp {
protected:
    TcpCrowd()
        : OnTcp([] {
              WorldOptions options = usual_options();
              options.transport.max_connections = 32;
              return options;
          }()) {}

    size_t open_among(std::deque<RawConnection>& connections) {
        return std::ranges::count_if(connections, std::not_fn(&RawConnection::ended));
    }
};

TEST_F(TcpCrowd, StrangersAreBoundedByAddressAndInTotalAndKeepNoHostOut) {
    std::deque<RawConnection> strangers;
    for (int count = 0; count < 20; ++count) strangers.emplace_back(world, 1);
    EXPECT_EQ(open_among(strangers), 8U);
    for (const unsigned host : {2, 3, 4, 5}) {
        for (int count = 0; count < 10; ++count) {
            // Some get as far as a poller.
            RawConnection& stranger = strangers.emplace_back(world, host);
            if (count % 2) continue;
            stranger.initialize();
            stranger.send(stranger.capsule({.opcode = nvme_admin_keep_alive}));
        }
    }
    EXPECT_EQ(open_among(strangers), 16U);

    Client client(world, with_queues(0, 8));
    EXPECT_TRUE(ok(client.io(read_of(), 7)));
    world.advance(21s);
    EXPECT_LT(open_among(strangers), 15U);
    world.advance(40s);
    EXPECT_EQ(open_among(strangers), 0U);
    EXPECT_TRUE(client.ready());
}

TEST_F(TcpCrowd, StrangersGiveWayWhenAllConnectionsAreTaken) {
    Client large(world, with_queues(0, 23));
    std::deque<RawConnection> strangers;
    for (int count = 0; count < 8; ++count) strangers.emplace_back(world, 1);
    EXPECT_EQ(open_among(strangers), 8U);
    Client client(world, with_queues(2, 6));
    EXPECT_TRUE(ok(client.io(read_of(), 5)));
    EXPECT_EQ(open_among(strangers), 1U);
}

TEST_F(TcpCrowd, AHostMayOpenAllItsQueuesBeforeItConnectsAny) {
    Client admin(world, with_queues(0, 0));
    std::deque<RawConnection> strangers;
    for (int count = 0; count < 16; ++count) strangers.emplace_back(world, 1 + count % 4);
    std::deque<RawConnection> queues;
    for (int count = 0; count < 8; ++count) queues.emplace_back(world, 0).initialize();
    for (int count = 0; count < 16; ++count) strangers.emplace_back(world, 5);
    for (uint16_t id = 1; id <= 8; ++id)
        EXPECT_EQ(queues[id - 1].connect(id, admin.controller().info().id).status(), 0);
}

TEST_F(TcpCrowd, AStrangerMayHaveOnlyAFewCommands) {
    RawConnection stranger(world);
    stranger.initialize();
    Bytes many;
    for (int count = 0; count < 5; ++count)
        many = many + stranger.capsule(host::command::connect(0, 31), {}, 1024);
    stranger.send(many);
    world.advance(2s);
    EXPECT_TRUE(stranger.ended());
    EXPECT_EQ(ended(CloseCode::protocol_error), 1U);
}

TEST_F(TcpStream, ThePortForDiscoveryServesNothingElse) {
    RawConnection discovery(world, 0, default_discovery_port);
    EXPECT_EQ(discovery.connect(0, spec::any_controller, std::string(spec::discovery_nqn)).status(), 0);
    RawConnection other(world, 0, default_discovery_port);
    EXPECT_EQ(other.connect(0).status(), status::connect_invalid);
}

TEST_F(TcpStream, DiscoveryListsBothTransportsAndBothPathsShareTheGate) {
    Client discovery(world, for_discovery(0));
    const Answer log = discovery.admin(order::get_log(NVME_LOG_LID_DISCOVER, 4 * KiB));
    const auto tcp = log.as<nvmf_disc_log_entry>(2 * KiB);
    EXPECT_EQ(tcp.trtype, NVMF_TRTYPE_TCP);
    EXPECT_EQ(tcp.treq, NVMF_TREQ_DISABLE_SQFLOW);
    EXPECT_EQ(tcp.tsas.tcp.sectype, 0);
    EXPECT_EQ(log.as<nvmf_disc_log_entry>(3 * KiB).trtype, NVMF_TRTYPE_RDMA);

    Client on_tcp(world, options_of(0, 1));
    Client on_rdma(world, options_of(0, 2));
    disk.stall_next(Operation::write);
    on_tcp.start_io(write_of(1));
    world.settle();
    on_tcp.controller().close();
    Pending newer = on_rdma.start_io(write_of(2));
    world.settle();
    EXPECT_FALSE(newer.ended());
    disk.stall(false);
    EXPECT_TRUE(ok(newer.wait()));
    EXPECT_TRUE(holds(disk, {}, 2));
}

TEST_F(TcpStream, AListenerFollowsItsAddress) {
    const auto listens = [&] { return world.report().listeners.front().listening; };
    world.wire().remove_address(target_address(1));
    world.advance(3s);
    EXPECT_FALSE(listens());
    world.wire().add_address(target_address(1));
    world.advance(300ms);
    EXPECT_TRUE(listens());
    EXPECT_TRUE(Client(world).ready());
}

TEST_F(TcpStream, ServesIPv6) {
    world.settings.ports[0].endpoint.address = "::";
    world.apply();
    host::ControllerOptions options = options_of(0);
    options.route = {Address::parse("fd00:1::1", default_port), Address::parse("fd00:1::10")};
    Client client(world, options);
    EXPECT_TRUE(ok(client.io(read_of())));
}

}  // namespace
}  // namespace nvmeofd::sim
