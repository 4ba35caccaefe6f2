// TLS with pre-shared keys: who is admitted, and what discovery tells whom.

#include "tests/sim/target/tcp_rig.hpp"

namespace nvmeofd::sim {
namespace {

using auth::Derivation;
using auth::IdentityVersion;

const std::string tls_secret = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR";
const auth::Key tls_key = auth::Key::parse_tls("NVMeTLSkey-1:01:" + tls_secret + ":");
const auth::Key untransformed_key = auth::Key::parse_tls("NVMeTLSkey-1:00:" + tls_secret + ":");
const auth::Key long_key = auth::Key::parse_tls(
    "NVMeTLSkey-1:02:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vcSEgBQ==:");

class TcpTls : public OnTcp {
protected:
    TcpTls() {
        world.settings.ports[0].tls = Tls::optional;
        give_key(0, {tls_key});
    }

    void give_key(unsigned host, const auth::TlsCredentials& credentials) {
        world.subsystem().hosts.emplace(host_nqn(host), std::nullopt);
        world.subsystem().tls_hosts.insert_or_assign(host_nqn(host), credentials);
        world.apply();
    }

    static host::ControllerOptions with_tls(const auth::TlsCredentials& credentials, unsigned host = 0,
                                            IdentityVersion version = IdentityVersion::v1) {
        host::ControllerOptions options = options_of(host);
        options.route.tcp = {.tls = credentials, .identity_version = version};
        return options;
    }

    /// The subsystem's entries as "TRANSPORT TREQ SECTYPE".
    std::vector<std::string> discovered_by(unsigned host) {
        Client client(world, for_discovery(host, 2));
        const Answer log = client.admin(order::get_log(NVME_LOG_LID_DISCOVER, 4 * KiB));
        std::vector<std::string> entries;
        for (size_t index = 2; index <= log.as<uint64_t>(8); ++index) {
            const auto entry = log.as<nvmf_disc_log_entry>(index * KiB);
            entries.push_back(entry.trtype == NVMF_TRTYPE_RDMA
                                  ? "rdma"
                                  : fmt::format("tcp {} {}", entry.treq & 3, entry.tsas.tcp.sectype));
        }
        return entries;
    }
};

TEST_F(TcpTls, CarriesDataWithBothIdentitiesBothDerivationsAndBothHashes) {
    uint8_t value = 0;
    for (const auth::Key& key : {tls_key, untransformed_key, long_key}) {
        for (const Derivation derivation : {Derivation::standard, Derivation::compat}) {
            give_key(0, {key, derivation});
            for (const IdentityVersion version : {IdentityVersion::v0, IdentityVersion::v1}) {
                Client client(world, with_tls({key, derivation}, 0, version));
                ASSERT_TRUE(client.ready()) << client.failure()->reason;
                EXPECT_TRUE(ok(client.io(write_of(++value, {0, 600}))));
                EXPECT_TRUE(brought(client.io(read_of({0, 600})), value));
                EXPECT_TRUE(world.target().controllers().at(0).tls);
            }
        }
    }
}

TEST_F(TcpTls, WorksOneByteAtATime) {
    world.wire().limit_steps(1);
    Client client(world, with_tls({tls_key}));
    EXPECT_TRUE(ok(client.io(write_of(1))));
    EXPECT_TRUE(brought(client.io(read_of()), 1));
}

TEST_F(TcpTls, TheDigestOfVersion1ChoosesTheDerivationAndOtherwiseTheLogNamesTheSetting) {
    EXPECT_TRUE(Client(world, with_tls({tls_key, Derivation::compat})).ready());
    EXPECT_FALSE(Client(world, with_tls({tls_key, Derivation::compat}, 0, IdentityVersion::v0)).ready());
    EXPECT_EQ(logged("tls_derivation"), 1U);
}

TEST_F(TcpTls, RefusesAWrongKeyAndAnUnknownHostAndLogsNoKey) {
    EXPECT_FALSE(Client(world, with_tls({untransformed_key})).ready());
    EXPECT_FALSE(Client(world, with_tls({tls_key}, 1)).ready());
    EXPECT_EQ(logged("has another \"tls_key\""), 1U);
    EXPECT_EQ(logged("has no \"tls_key\""), 1U);
    EXPECT_EQ(world.target().refusals().authentication_failed, 2U);
    for (const char* const secret : {"AAEC", "NVMeTLSkey", "NVMe1R", "="})
        EXPECT_EQ(logged(secret), 0U) << secret;
}

TEST_F(TcpTls, AHostWithAKeyIsRefusedOnPlainTcpAndOthersAreNot) {
    const Client plain(world, options_of(0));
    EXPECT_EQ(plain.failure()->status, status::connect_invalid_host);
    EXPECT_TRUE(Client(world, options_of(1)).ready());
    EXPECT_TRUE(Client(world, options_of(0, 2)).ready());
}

TEST_F(TcpTls, APlainQueueCannotJoinAControllerThatUsesTls) {
    host::ControllerOptions options = with_tls({tls_key});
    options.io_queues = 0;
    Client client(world, options);
    RawConnection intruder(world);
    EXPECT_EQ(intruder.connect(1, client.controller().info().id).status(),
              status::code_of(status::connect_invalid));
}

TEST_F(TcpTls, ConnectMustNameWhatTheIdentityNames) {
    give_key(1, {long_key});
    const auto queue_for = [&](const std::string& subsystem) {
        return host::QueueOptions{.route = with_tls({tls_key}).route, .tls_names = {host_nqn(0), subsystem}};
    };
    EXPECT_TRUE(is(BareQueue(world, queue_for(subsystem_nqn)).connect(1), status::connect_invalid_host));
    EXPECT_TRUE(is(BareQueue(world, queue_for(std::string(spec::discovery_nqn))).connect(0),
                   status::connect_invalid_host));
    EXPECT_TRUE(ok(BareQueue(world, queue_for(std::string(spec::discovery_nqn)))
                       .connect(0, std::string(spec::discovery_nqn))));
}

TEST_F(TcpTls, RotationDisconnectsNobodyAndEndsTheOldKey) {
    Client client(world, with_tls({tls_key}));
    BareQueue late(world, {.route = with_tls({tls_key}).route, .tls_names = {host_nqn(0), subsystem_nqn}});
    give_key(0, {long_key});
    EXPECT_TRUE(ok(client.io(write_of(1))));
    EXPECT_TRUE(world.target().controllers().at(0).tls_key_outdated);
    EXPECT_TRUE(is(late.connect(), status::connect_busy));
    EXPECT_FALSE(Client(world, with_tls({tls_key})).ready());
    EXPECT_TRUE(Client(world, with_tls({long_key})).ready());
}

TEST_F(TcpTls, AFirstKeyOrARequiringListenerEndsPlainControllers) {
    Client first(world, options_of(1));
    Client second(world, options_of(2));
    Client secure(world, with_tls({tls_key}));
    give_key(1, {tls_key});
    EXPECT_FALSE(first.ready());
    EXPECT_TRUE(second.ready());

    world.settings.ports[0].tls = Tls::required;
    world.apply();
    EXPECT_FALSE(second.ready());
    EXPECT_TRUE(ok(secure.io(read_of())));
    EXPECT_FALSE(Client(world, for_discovery(2)).ready());
    EXPECT_EQ(logged("this listener requires TLS"), 1U);
}

TEST_F(TcpTls, AListenerWithoutTlsSaysSo) {
    world.settings.ports[0].tls = Tls::off;
    world.apply();
    EXPECT_FALSE(Client(world, with_tls({tls_key})).ready());
    EXPECT_EQ(logged("the listener has no \"tls\" setting"), 1U);
}

TEST_F(TcpTls, CountsAsAuthenticationOnlyWhereItIsUsed) {
    world.subsystem().require_authentication = true;
    world.apply();
    EXPECT_TRUE(Client(world, with_tls({tls_key})).ready());
    EXPECT_FALSE(Client(world, options_of(0, 2)).ready());
    EXPECT_EQ(discovered_by(0), std::vector<std::string>{"tcp 1 2"});
}

TEST_F(TcpTls, CombinesWithDhHmacChap) {
    world.subsystem().hosts[host_nqn(0)] = some_credentials();
    world.apply();
    host::ControllerOptions options = with_tls({tls_key});
    EXPECT_FALSE(Client(world, options).ready());
    options.credentials = some_credentials();
    EXPECT_TRUE(ok(Client(world, options).io(read_of())));
}

TEST_F(TcpTls, DiscoveryOffersEachHostWhatItCanUse) {
    using Entries = std::vector<std::string>;
    EXPECT_EQ(discovered_by(0), (Entries{"tcp 1 2", "rdma"}));
    EXPECT_EQ(discovered_by(1), (Entries{"tcp 0 0", "rdma"}));
    world.settings.ports[0].tls = Tls::required;
    world.apply();
    EXPECT_EQ(discovered_by(1), Entries{"rdma"});
    world.settings.ports[0].tls = Tls::off;
    world.apply();
    EXPECT_EQ(discovered_by(0), Entries{"rdma"});
}

TEST_F(TcpTls, RefusesAHugeClientHelloAndSurvivesACloseAtAnyStep) {
    RawConnection stranger(world);
    stranger.send(bytes_of(std::array<uint8_t, 9>{0x16, 3, 1, 0x40, 0, 1, 1, 0xff, 0xff}));
    EXPECT_TRUE(stranger.ended());
    EXPECT_EQ(logged("ClientHello is too large"), 1U);

    host::ControllerOptions options = with_tls({tls_key});
    options.route.transport = Transport::tcp;
    for (size_t steps = 0; steps < 200; steps += 1 + steps / 16) {
        host::Controller controller(world.hosts(), options);
        controller.connect();
        world.step(steps);
    }
    world.advance(2s);
    EXPECT_TRUE(world.report().connections.empty());
}

}  // namespace
}  // namespace nvmeofd::sim
