#include "tests/sim/target/rig.hpp"
#include "tests/unit/auth/keys.hpp"

// DH-HMAC-CHAP on queues. The exchange itself, with every hash and group, has unit tests.
namespace nvmeofd::sim {
namespace {

using auth::Credentials;
using auth::Key;

/// Host 0 has a key.
class KeyedHost : public Served {
protected:
    KeyedHost() { require(old_keys); }

    void require(const Credentials& credentials) {
        world.subsystem().hosts[host_nqn(0)] = credentials;
        world.apply();
    }

    static host::ControllerOptions offering(const Credentials& credentials) {
        host::ControllerOptions options = with_queues(0, 2);
        options.credentials = credentials;
        return options;
    }

    static testing::AssertionResult was_refused(const Client& client) {
        const host::Failure failure = client.failure().value_or(host::Failure{});
        if (failure.step == host::Step::authenticate && failure.lasting) return testing::AssertionSuccess();
        return testing::AssertionFailure() << "its failure is: " << failure.reason;
    }

    bool reauthenticate(Client& client, const Credentials& credentials) {
        std::optional<bool> worked;
        client.controller().reauthenticate(credentials, [&](const auto& failure) { worked = !failure; });
        EXPECT_TRUE(world.run_until([&] { return worked.has_value(); }));
        return worked.value_or(false);
    }

    auth::HostExchange exchange() { return {old_keys, host_nqn(0), subsystem_nqn, world.random()}; }

    static Order sending(const auth::Message& message) {
        return {host::command::authentication_send(message.size()), message};
    }
    static Order receiving() { return {host::command::authentication_receive(4096), room_for(4096)}; }

    static auth::Message converse(BareQueue& queue, const auth::Message& message) {
        EXPECT_TRUE(ok(queue.run(sending(message))));
        return queue.run(receiving()).data;
    }

    /// Returns the host's two messages.
    std::array<auth::Message, 2> prove(BareQueue& queue) {
        auth::HostExchange host = exchange();
        const auth::Message negotiate = host.start();
        const auth::Message reply = host.receive(converse(queue, negotiate)).value_or(auth::Message{});
        host.receive(converse(queue, reply));
        EXPECT_EQ(host.state(), auth::State::succeeded);
        return {negotiate, reply};
    }

    const Credentials old_keys = some_credentials();
    const Credentials new_keys{.host_key = Key::parse(test::sha384_key),
                               .controller_key = Key::parse(test::sha512_key),
                               .group = auth::Group::ffdhe2048};
};

TEST_F(KeyedHost, ConnectsOneWayOrMutually) {
    for (const Credentials& credentials : {old_keys, new_keys}) {
        require(credentials);
        Client client(world, offering(credentials));
        ASSERT_TRUE(client.ready());
        EXPECT_TRUE(ok(client.io(write_of(1), 1)));
    }
    EXPECT_EQ(world.target().refusals().authentication_failed, 0);
}

TEST_F(KeyedHost, IsRefusedWithTheWrongKeyWhichIsNotLogged) {
    EXPECT_TRUE(was_refused(Client(world, offering({.host_key = new_keys.host_key}))));
    EXPECT_TRUE(was_refused(Client(world, options_of(0))));
    world.advance(1s);
    EXPECT_TRUE(world.target().controllers().empty());
    EXPECT_EQ(logged("failed to authenticate"), 1);
    EXPECT_EQ(logged("DHHC") + logged(test::plain_key.substr(10, 12)), 0);
}

TEST_F(KeyedHost, RefusesAControllerWithTheWrongKey) {
    require(new_keys);
    Credentials expected = new_keys;
    expected.controller_key = old_keys.host_key;
    EXPECT_TRUE(was_refused(Client(world, offering(expected))));
}

TEST_F(KeyedHost, GetsNothingOnAnyQueueBeforeItHasAuthenticatedThere) {
    BareQueue admin(world);
    const uint64_t result = admin.connect().result();
    EXPECT_TRUE(result & spec::connect_needs_authentication);
    EXPECT_TRUE(is(admin.enable(), status::authentication_required));
    EXPECT_TRUE(is(admin.run(order::identify(NVME_IDENTIFY_CNS_CTRL)), status::authentication_required));
    EXPECT_TRUE(is(admin.run(receiving()), status::sequence_error));
    prove(admin);
    EXPECT_TRUE(ok(admin.enable()));

    BareQueue io(world, {route_of(0, 1), 1, static_cast<uint16_t>(result)});
    EXPECT_TRUE(io.connect().result() & spec::connect_needs_authentication);
    for (const Order& order : {read_of(), in_capsule(write_of(1)), order::report_reservations(1)}) {
        EXPECT_TRUE(is(io.run(order), status::authentication_required));
    }
    EXPECT_FALSE(Pending::fused(world, io.queue(), order::compare(1, 0, filled(512, 0)), write_of(1))
                     .second.wait()
                     .ok());
    EXPECT_TRUE(disk.history().empty());
    prove(io);
    EXPECT_TRUE(ok(io.run(read_of())));
}

TEST_F(KeyedHost, CannotBeImpersonatedByReplayingItsMessages) {
    BareQueue genuine(world);
    genuine.connect();
    const auto [negotiate, reply] = prove(genuine);

    BareQueue replayer(world);
    replayer.connect();
    converse(replayer, negotiate);
    EXPECT_EQ(converse(replayer, reply).at(1), std::byte{0xf1});  // Failure1
    EXPECT_FALSE(replayer.enable().answered);
    EXPECT_EQ(ended(CloseCode::authentication_failed), 1);
    EXPECT_TRUE(ok(genuine.enable()));
}

TEST_F(KeyedHost, IsDisconnectedWhenItStallsHoweverOftenItStartsOver) {
    BareQueue silent(world);
    BareQueue restless(world);
    silent.connect();
    restless.connect();
    for (int count = 0; count < 4; ++count) {
        converse(restless, exchange().start());
        world.advance(8s);
    }
    EXPECT_TRUE(silent.queue().closed() && restless.queue().closed());
    EXPECT_EQ(ended(CloseCode::authentication_failed), 2);
}

TEST_F(KeyedHost, WorksOnWhileItReauthenticatesButNotForEver) {
    Client client(world, offering(old_keys));
    EXPECT_TRUE(ok(client.io(sending(exchange().start()))));
    world.advance(29s);
    EXPECT_TRUE(ok(client.io(read_of())));
    world.advance(2s);
    EXPECT_FALSE(client.ready());
    EXPECT_EQ(ended(CloseCode::authentication_failed), 1);
}

TEST_F(KeyedHost, MayLeaveWhileItsMessageIsOnAWorker) {
    world.workers().hold();
    BareQueue admin(world);
    admin.connect();
    admin.start(sending(exchange().start()));
    world.settle();
    EXPECT_TRUE(is(admin.run(receiving()), status::sequence_error));
    admin.queue().close();
    world.advance(40s);
    world.workers().hold(false);
    EXPECT_TRUE(Client(world, offering(old_keys)).ready());
}

TEST_F(KeyedHost, RotatesItsKeysUnderLoadWithoutADisconnect) {
    Client client(world, offering(old_keys));
    require(new_keys);
    {
        const Stream first(world, client.controller().io(0), write_of(1), 4);
        const Stream second(world, client.controller().io(1), read_of(), 4);
        EXPECT_TRUE(reauthenticate(client, new_keys));
        EXPECT_TRUE(first.succeeded() && second.succeeded());
        EXPECT_EQ(first.failed() + second.failed(), 0);
    }
    world.advance(60s);
    EXPECT_TRUE(client.ready());
    EXPECT_EQ(world.report().accepted, 3);
    EXPECT_TRUE(was_refused(Client(world, offering(old_keys))));
    EXPECT_TRUE(client.connect());
}

TEST_F(KeyedHost, LosesItsControllerWhenItReauthenticatesWithARetiredKey) {
    Client client(world, offering(old_keys));
    require({.host_key = new_keys.host_key});
    EXPECT_FALSE(reauthenticate(client, old_keys));
    world.advance(1s);
    EXPECT_TRUE(world.target().controllers().empty());
}

TEST_F(KeyedHost, ThatConnectedBeforeItHadAKeyIsDisconnected) {
    Client client(world, options_of(1));
    ASSERT_TRUE(client.ready());
    EXPECT_TRUE(is(client.admin(sending(exchange().start())), status::invalid_opcode));
    world.subsystem().hosts[host_nqn(1)] = old_keys;
    world.apply();
    EXPECT_FALSE(client.ready());
}

TEST_F(KeyedHost, IsReportedForAsLongAsItUsesAReplacedKey) {
    const auto outdated = [&] { return world.target().controllers().at(0).key_outdated; };
    Client client(world, offering(old_keys));
    EXPECT_FALSE(outdated());
    require({.host_key = old_keys.host_key, .controller_key = new_keys.controller_key});
    EXPECT_FALSE(outdated());  // it can still connect one way

    require(new_keys);
    EXPECT_TRUE(outdated());
    ASSERT_TRUE(reauthenticate(client, new_keys));
    EXPECT_FALSE(outdated());

    require({.host_key = new_keys.host_key, .controller_key = old_keys.host_key});
    EXPECT_TRUE(outdated());
    world.subsystem().hosts[host_nqn(0)].reset();
    world.apply();
    EXPECT_FALSE(outdated());
}

TEST_F(KeyedHost, ThatLeavesForWantOfItsKeyIsCountedAndToldApart) {
    EXPECT_TRUE(was_refused(Client(world, options_of(0))));
    EXPECT_EQ(ended(CloseCode::key_missing), 1);
    EXPECT_EQ(ended(CloseCode::host_disconnected), 0);
    EXPECT_EQ(world.target().refusals().authentication_failed, 1);
    EXPECT_GE(logged("--dhchap-secret"), 1);

    BareQueue trying(world);
    trying.connect();
    converse(trying, exchange().start());
    trying.queue().close();
    EXPECT_EQ(ended(CloseCode::host_disconnected), 1);
}

TEST_F(KeyedHost, IsTheOnlyKindThatRequiredAuthenticationLetsInOrKeeps) {
    const auto offers_to = [&](unsigned host) {
        Client discovery(world, for_discovery(host));
        return discovery.admin(order::get_log(NVME_LOG_LID_DISCOVER, 20)).as<uint64_t>(8) - 1;
    };
    world.subsystem().hosts[host_nqn(1)];
    world.apply();
    Client keyed(world, offering(old_keys));
    Client listed(world, options_of(1));
    Client stranger(world, options_of(2));
    world.subsystem().require_authentication = true;
    world.apply();
    EXPECT_TRUE(ok(keyed.io(read_of())));
    EXPECT_FALSE(listed.ready() || stranger.ready());
    for (const unsigned host : {1, 2}) {
        EXPECT_TRUE(is(BareQueue(world).connect(host), status::connect_invalid_host));
        EXPECT_EQ(offers_to(host), 0);
    }
    EXPECT_EQ(offers_to(0), 2);
    EXPECT_EQ(world.target().refusals().host_not_allowed, 2);
    EXPECT_EQ(logged("require_authentication"), 2);

    world.subsystem().hosts[host_nqn(0)].reset();
    world.apply();
    EXPECT_FALSE(keyed.ready());
}

}  // namespace
}  // namespace nvmeofd::sim
