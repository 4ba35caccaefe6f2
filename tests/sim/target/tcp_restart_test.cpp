// A restart of the target that hosts on plain TCP do not notice, and each case in which they must.

#include "tests/sim/target/tcp_rig.hpp"

namespace nvmeofd::sim {
namespace {

class TcpRestart : public OnTcp {
protected:
    void stop() { world.stop_target(1s, true); }

    void start() {
        world.start_target();
        world.apply();
    }

    /// Stops the target, sends a write, makes a change and starts the next target.
    Answer write_across(Client& client, const std::function<void()>& change) {
        stop();
        Pending write = client.start_io(in_capsule(write_of(9)));
        world.settle();
        change();
        start();
        return write.wait();
    }
};

TEST_F(TcpRestart, AHostUnderLoadNoticesNothing) {
    world.subsystem().hosts[host_nqn(0)] = some_credentials();
    world.apply();
    host::ControllerOptions options = with_queues(0, 3, 8);
    options.credentials = some_credentials();
    options.route.tcp = {true, true};
    Client client(world, options, true);
    const uint16_t id = client.controller().info().id;
    const Stream small(world, client.controller().io(0), in_capsule(write_of(1, {0, 8})), 8, 400);
    const Stream large(world, client.controller().io(1), write_of(2, {256, 256}), 8, 100);
    const Stream reads(world, client.controller().io(2), read_of({0, 256}), 8, 100);
    size_t set_aside = 0;
    for (int round = 0; round < 8; ++round) {
        world.step(150);
        stop();
        ASSERT_EQ(world.saved.associations.size(), 1U);
        for (const auto& connection : world.saved.associations[0].connections)
            set_aside += connection.queue.id ? connection.capsules.size() : 0;
        world.start_target();
        world.start_applying();
    }
    world.advance(20s);
    EXPECT_GT(set_aside, 0U);
    EXPECT_EQ(small.succeeded() + large.succeeded() + reads.succeeded(), 600U);
    EXPECT_TRUE(client.ready());
    EXPECT_EQ(client.notices, Numbers{});
    const target::ControllerInfo info = world.target().controllers().at(0);
    EXPECT_EQ(info.id, id);
    EXPECT_EQ(info.io_queues, 3U);
    EXPECT_TRUE(info.authenticated);
    EXPECT_EQ(world.report().connections.size(), 4U);

    std::optional<bool> authenticated;
    client.controller().reauthenticate(some_credentials(),
                                       [&](const auto& failure) { authenticated = !failure; });
    world.settle();
    EXPECT_EQ(authenticated, true);
}

TEST_F(TcpRestart, EventRequestsFeaturesAndKeepAliveCarryOver) {
    Client client(world, options_of(0), true);
    ASSERT_TRUE(ok(client.admin({host::command::set_feature(NVME_FEAT_FID_ARBITRATION, 3)})));
    stop();
    start();
    EXPECT_EQ(
        client.admin({{.opcode = nvme_admin_get_features, .cdw10 = NVME_FEAT_FID_ARBITRATION}}).result(), 3U);
    world.add_namespace(2);
    world.apply();
    EXPECT_EQ(client.notices, (Numbers{namespaces_changed, ana_changed}));

    // Until its log is read the event stays masked, and the log keeps what has changed.
    stop();
    world.add_namespace(3);
    start();
    EXPECT_EQ(client.notices.size(), 2U);
    const Answer log = client.admin(order::get_log(NVME_LOG_LID_CHANGED_NS, 4 * KiB));
    EXPECT_EQ((log.as<std::array<uint32_t, 3>>()), (std::array<uint32_t, 3>{2, 3, 0}));

    stop();
    for (const uint32_t connection : connections_of(world, 0)) world.black_hole(connection);
    start();
    world.advance(7s);
    EXPECT_EQ(ended(CloseCode::keep_alive_expired), 2U);
}

TEST_F(TcpRestart, TheQueueHeadGoesOnAndAFusedPairIsNotTorn) {
    RawQueue queue(world);
    spec::Command compare = command_on(nvme_cmd_compare, {}, 1);
    spec::Command write = command_on(nvme_cmd_write, {}, 2);
    compare.flags |= spec::fuse_first;
    write.flags |= spec::fuse_second;
    queue.send(queue.capsule(compare, filled(512, 0)));
    world.wire().pause(connections_of(world, 0).front());
    queue.send(queue.capsule(write, filled(512, 6)));
    world.on_rest = [&] { world.wire().pause(connections_of(world, 0).front(), false); };
    stop();
    world.on_rest = nullptr;
    EXPECT_TRUE(holds(disk, {}, 6));
    start();
    EXPECT_EQ(queue.response().status(), 0);
    EXPECT_EQ(queue.response().status(), 0);
    queue.send(queue.capsule(command_on(nvme_cmd_flush)));
    EXPECT_EQ(queue.response().sq_head, 4);
}

TEST_F(TcpRestart, AReservationStillFencesAndItsNotificationWaits) {
    const auto store = std::make_shared<ModelStore>();
    world.namespace_settings(1).store = store;
    world.apply();
    Client holder(world, options_of(0));
    Client fenced(world, options_of(1));
    ASSERT_TRUE(ok(holder.io(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 1))));
    ASSERT_TRUE(ok(fenced.io(order::register_key(1, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, 2))));
    ASSERT_TRUE(
        ok(holder.io(order::acquire(1, NVME_RESERVATION_RACQA_PREEMPT, NVME_RESERVATION_RTYPE_WE, 1, 2))));
    ASSERT_TRUE(
        ok(holder.io(order::acquire(1, NVME_RESERVATION_RACQA_ACQUIRE, NVME_RESERVATION_RTYPE_WE, 1))));
    EXPECT_TRUE(is(write_across(fenced, [&] { world.namespace_settings(1).record = store->saved(); }),
                   status::reservation_conflict));
    const auto page =
        fenced.admin(order::get_log(NVME_LOG_LID_RESERVATION, 64)).as<nvme_resv_notification_log>();
    EXPECT_EQ(page.rnlpt, NVME_RESV_NOTIFY_RNLPT_REGISTRATION_PREEMPTED);
    EXPECT_EQ(page.lpc, 1U);
    EXPECT_TRUE(ok(holder.io(write_of(1))));
}

TEST_F(TcpRestart, WhatWaitedForTwoSecondsIsDiscarded) {
    Client client(world);
    EXPECT_TRUE(ok(write_across(client, [&] { world.advance(1900ms); })));
    const size_t before = writes_to_disk();
    EXPECT_FALSE(write_across(client, [&] { world.advance(2001ms); }).answered);
    EXPECT_EQ(writes_to_disk(), before);
    EXPECT_EQ(logged("the restart took more than 2 s"), 1U);
    EXPECT_TRUE(client.connect());
}

TEST_F(TcpRestart, TheTwoSecondsCountFromWhenCommandsBeganToWait) {
    Client slow(world, options_of(0));
    Client waiting(world, options_of(1));
    world.namespace_settings(1).limits = {1, 0};
    world.apply();
    for (int count = 0; count < 5; ++count) slow.start_io(read_of());
    world.settle();
    const Time began = world.clock().now();
    std::optional<Pending> write;
    world.on_rest = [&] {
        if (!write && world.clock().now() > began) write = waiting.start_io(in_capsule(write_of(9)));
    };
    world.stop_target(5s, true);
    world.on_rest = nullptr;
    start();
    EXPECT_FALSE(write.value().wait().answered);
    EXPECT_EQ(writes_to_disk(), 0U);
}

TEST_F(TcpRestart, AStalledPeerCostsOnlyItsOwnConnection) {
    Client client(world, options_of(0));
    RawQueue withholding(world, 0, 1);
    withholding.start_write({0, 1});
    RawConnection stranger(world, 2);
    stranger.initialize();
    const Bytes connect = stranger.capsule(host::command::connect(0, 31), filled(1024, 0));
    stranger.send({connect.begin(), connect.begin() + 100});
    const Time began = world.clock().now();
    world.stop_target(5s, true);
    EXPECT_LT(world.clock().now() - began, 500ms);
    start();
    EXPECT_TRUE(ok(client.io(read_of())));
    EXPECT_TRUE(withholding.ended() && stranger.ended());
}

TEST_F(TcpRestart, APollerThatIsLateDiscardsItToo) {
    Client client(world);
    stop();
    client.start_io(in_capsule(write_of(9)));
    world.start_target();
    for (const size_t poller : {0, 1}) world.io_loop(poller).hold();
    world.apply();
    world.advance(2001ms);
    for (const size_t poller : {0, 1}) world.io_loop(poller).hold(false);
    world.settle();
    EXPECT_EQ(writes_to_disk(), 0U);
    EXPECT_FALSE(client.ready());
}

TEST_F(TcpRestart, TheWriteOfAHostThatLeftMeanwhileIsDiscarded) {
    Client client(world);
    write_across(client, [&] {
        client.controller().close();
        world.settle();
    });
    EXPECT_EQ(writes_to_disk(), 0U);
    EXPECT_TRUE(world.target().controllers().empty());
}

TEST_F(TcpRestart, TheNewConfigurationDecidesBeforeAnyCommandRuns) {
    const auth::Key tls_key = auth::Key::generate(auth::tls_format, world.random());
    auth::Credentials other = some_credentials();
    other.host_key = auth::Key::generate(auth::dhchap_format, world.random());
    const std::vector<std::pair<const char*, std::function<void()>>> changes{
        {"no longer allowed", [&] { world.subsystem().hosts.clear(); }},
        {"present keys", [&] { world.subsystem().hosts[host_nqn(0)] = other; }},
        {"has to use TLS",
         [&] { world.subsystem().tls_hosts.emplace(host_nqn(0), auth::TlsCredentials{tls_key}); }},
        {"has to use TLS", [&] { world.settings.ports[0].tls = Tls::required; }},
        {"no longer served", [&] { world.subsystem().ports.erase(1); }},
        {"its listener is gone", [&] { ++world.settings.ports[0].endpoint.port; }},
        {"no such subsystem", [&] { world.subsystem().nqn += "-2"; }},
        {"max_io_queues", [&] { world.subsystem().io_queues = 1; }},
        {"controller_ids",
         [&] { world.subsystem().first_controller_id = world.subsystem().last_controller_id = 500; }}};

    world.subsystem().allow_any_host = false;
    world.subsystem().last_controller_id = 100;
    world.subsystem().hosts[host_nqn(0)] = some_credentials();
    const test::Settings usual = world.settings;
    host::ControllerOptions options = with_queues(0, 2);
    options.credentials = some_credentials();
    for (const auto& [reason, change] : changes) {
        world.settings = usual;
        world.apply();
        Client client(world, options);
        ASSERT_TRUE(client.ready()) << reason;
        const size_t before = logged(reason);
        EXPECT_FALSE(write_across(client, change).answered) << reason;
        EXPECT_EQ(logged(reason), before + 1) << reason;
        EXPECT_TRUE(world.report().connections.empty()) << reason;
    }
    EXPECT_EQ(writes_to_disk(), 0U);
}

TEST_F(TcpRestart, AWaitingWriteDoesNotReachAnotherDisk) {
    Client client(world, options_of(0), true);
    ModelDisk* other = nullptr;
    const Answer write = write_across(client, [&] {
        world.subsystem().namespaces.clear();
        other = &world.add_namespace(1);
    });
    EXPECT_TRUE(is(write, status::invalid_namespace));
    EXPECT_TRUE(other->history().empty());
    EXPECT_EQ(client.notices.at(0), namespaces_changed);

    // The host learns of the removal before one more restart, and of the new disk after it.
    EXPECT_EQ(namespaces_seen_by(client), Numbers{});
    stop();
    start();
    world.advance(3s);
    EXPECT_EQ(namespaces_seen_by(client), Numbers{1});
}

TEST_F(TcpRestart, ADiskThatBecameReadOnlyRefusesTheWaitingWrite) {
    Client client(world);
    EXPECT_TRUE(is(write_across(client, [&] { world.namespace_settings(1).read_only = true; }),
                   status::write_protected));
}

TEST_F(TcpRestart, OnlyWhatIsQuietAndPlainIsKept) {
    const auth::TlsCredentials key{auth::Key::generate(auth::tls_format, world.random())};
    world.settings.ports[0].tls = Tls::optional;
    world.subsystem().hosts[host_nqn(1)] = std::nullopt;
    world.subsystem().tls_hosts.emplace(host_nqn(1), key);
    world.apply();
    host::ControllerOptions with_tls = options_of(1);
    with_tls.route.tcp.tls = key;
    Client plain(world, options_of(0));
    Client secure(world, with_tls);
    Client on_rdma(world, options_of(2, 2));
    Client discovery(world, for_discovery(3), true);
    RawQueue withholding(world, 0, 4);
    withholding.start_write({0, 1});
    RawConnection stranger(world, 5);

    stop();
    start();
    EXPECT_TRUE(ok(plain.io(read_of())));
    EXPECT_EQ(discovery.notices, Numbers{discovery_changed});
    EXPECT_TRUE(withholding.ended() && stranger.ended());
    EXPECT_EQ(world.report().connections.size(),
              4U);  // of `plain` and `discovery`, and the other admin queue
    for (Client* const client : {&secure, &on_rdma}) {
        EXPECT_FALSE(client->ready());
        EXPECT_TRUE(client->connect());
    }
}

TEST_F(TcpRestart, AControllerThatLostASocketIsClosedWhole) {
    Client client(world, with_queues(0, 2));
    EXPECT_FALSE(write_across(client, [&] {
                     // As systemd would, something keeps the socket open and does not pass it on.
                     world.wire().black_hole(connections_of(world, 0).back());
                     for (auto& connection : world.saved.associations.at(0).connections) {
                         if (connection.queue.id == 2) connection.socket = {};
                     }
                 }).answered);
    EXPECT_EQ(writes_to_disk(), 0U);
}

}  // namespace
}  // namespace nvmeofd::sim
