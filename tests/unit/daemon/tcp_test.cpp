// Which disks the commands put on which transport, and the stored form of connections.

#include "daemon/state/connections_format.hpp"
#include "tests/unit/auth/keys.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class Transports : public Rig {
protected:
    using Served = std::map<std::string, std::set<std::string>>;

    void SetUp() override {
        put_file(config_file, "{}");
        start();
    }

    /// The arguments that export a file in the subsystem of the same name.
    Json disk(const std::string& name, const Json& more = Json::object()) const {
        Json arguments{
            {"path", folder / name}, {"size", "1MiB"}, {"subsystem", prefix + name}, {"hosts", {host1}}};
        arguments.merge_patch(more);
        return arguments;
    }

    /// The subsystems of each listener.
    Served served() {
        const Json status = ask("status");
        Served all;
        for (const Json& listener : status["listeners"]) all[listener["name"]];
        for (const Json& subsystem : status["subsystems"]) {
            for (const Json& listener : subsystem["listeners"])
                all[listener].insert(subsystem["nqn"].get<std::string>().substr(prefix.size()));
        }
        return all;
    }

    const std::string prefix = "nqn.2026-12.io.example:";
    const Json on_tcp = Json::parse(R"({"listen": [{"transport": "tcp", "address": "192.0.2.1"}]})");
    const std::string tcp = "tcp://192.0.2.1:4420";
    const std::string rdma = "0.0.0.0:4420";
};

TEST_F(Transports, OnlyTheSubsystemsThatAskAreOnTcpAndTheLastClosesThePort) {
    ask("export", disk("a"));
    ask("export", disk("b", on_tcp));
    ask("export", disk("c"));
    ask("export", disk("d", on_tcp));
    EXPECT_EQ(ask("export", disk("d", on_tcp))["changed"], false);
    start();
    EXPECT_EQ(served(), (Served{{rdma, {"a", "b", "c", "d"}}, {tcp, {"b", "d"}}}));
    ask("unexport", {{"path", folder / "b"}});
    EXPECT_EQ(served().at(tcp), std::set<std::string>{"d"});
    ask("unexport", {{"path", folder / "d"}});
    EXPECT_EQ(served(), (Served{{rdma, {"a", "c"}}}));
}

TEST_F(Transports, ADiskThatIsOnlyOnTcpStaysOffLaterRdmaListeners) {
    ask("export", disk("a", on_tcp));
    ask("export", disk("b"));
    ask("export", disk("c"));
    ask("export", disk("d", Json::parse(R"({"listen": [{"address": "192.0.2.2", "port": 4421}]})")));
    EXPECT_EQ(served(), (Served{{tcp, {"a"}}, {rdma, {"b", "c"}}, {"192.0.2.2:4421", {"b", "c", "d"}}}));
}

TEST_F(Transports, TheOtherDisksOfASubsystemGoOnTcpOnlyByForce) {
    ask("export", disk("a"));
    Json second = disk("b", on_tcp);
    second["subsystem"] = prefix + "a";
    EXPECT_THAT(refusal("export", second), HasSubstr("which has 1 more; give --force"));
    EXPECT_FALSE(fs::exists(folder / "b"));
    second["force"] = true;
    ask("export", second);
    EXPECT_EQ(served().at(tcp), std::set<std::string>{"a"});
}

TEST_F(Transports, ASubsystemThatWasDeletedByHandDoesNotComeBackOnTcp) {
    fs::remove(ask("export", disk("a", on_tcp))["file"].get<std::string>());
    EXPECT_THAT(ask("reload")["warnings"].dump(), HasSubstr("there is no subsystem"));
    ask("export", disk("a"));
    EXPECT_EQ(served(), (Served{{rdma, {"a"}}}));
}

TEST_F(Transports, AListenerThatIsNotOursIsNotWidened) {
    put_file(config_file,
             R"({"listeners": [{"transport": "tcp", "address": "192.0.2.1", "subsystems": []}]})");
    ask("reload");
    EXPECT_THAT(refusal("export", disk("a", on_tcp)), HasSubstr("not_ours"));
}

TEST_F(Transports, ATlsKeyIsStoredButNeverShownAndDoesNotProtectRdma) {
    ask("export", disk("a"));
    ask("export", disk("a", on_tcp));
    const Json allowed = ask("allow", {{"subsystem", prefix + "a"}, {"host", host1}, {"tls_key", tls_key}});
    EXPECT_THAT(allowed["effects"].dump(), HasSubstr("now needs TLS on TCP"));
    EXPECT_THAT(allowed["warnings"].dump(), HasSubstr("needs no key on RDMA"));
    start();
    EXPECT_EQ(daemon->plane.settings.subsystems.at(0).tls_hosts.at(host1).key.reveal(), tls_key);
    EXPECT_THAT(allowed.dump() + ask("status").dump() + ask("config").dump() + logged,
                Not(HasSubstr(tls_key.substr(16, 20))));
    EXPECT_THAT(refusal("allow", {{"subsystem", prefix + "a"}, {"host", host1}, {"tls_key", plain_key}}),
                Not(HasSubstr(plain_key.substr(10, 20))));
}

TEST_F(Transports, AnAddressWithoutATransportMeansRdmaWhereBothAre) {
    put_file(config_file, R"({"listeners": [{"address": "::1"}, {"address": "::1", "transport": "tcp"},
                                            {"address": "192.0.2.1", "transport": "tcp"}]})");
    ask("reload");
    for (const auto& [given, meant] : std::map<std::string, std::string>{{"::1", "[::1]:4420"},
                                                                         {"rdma://[::1]:4420", "[::1]:4420"},
                                                                         {"tcp://[::1]", "tcp://[::1]:4420"},
                                                                         {"192.0.2.1", tcp}}) {
        EXPECT_EQ(ask("drain", {{"listener", given}})["listener"], meant);
    }
}

/// The sample is what a daemon handed over, under load from `nvmeofctl perf`.
TEST(StoredConnections, Version1OpensAndOthersAreRefused) {
    const std::string text = contents_of(samples.parent_path() / "connections-1.json");
    std::map<uint64_t, net::Socket> sockets;
    const transport::SavedConnections saved = state::decode_connections(text, sockets);
    const transport::SavedAssociation& association = saved.associations.at(0);
    EXPECT_TRUE(association.listener.text().starts_with("tcp://127.0.0.1:"));
    EXPECT_EQ(association.controller.subsystem, nqn);
    EXPECT_EQ(association.controller.host.nqn, host1);
    EXPECT_EQ(association.controller.host_key_digest.size(), 32U);
    EXPECT_EQ(association.controller.events.seen.at(1).geometry.size, 4 * MiB);
    ASSERT_EQ(association.connections.size(), 2U);
    EXPECT_EQ(association.connections[1].framing.digests, spec::tcp::both_digests);
    EXPECT_EQ(association.connections[1].capsules.at(0).command.opcode, nvme_cmd_write);
    EXPECT_EQ(association.connections[1].capsules.at(0).data.size(), 512U);

    // Nothing but the sockets, which are not there, is lost by reading and writing it.
    const auto without_sockets = [](const std::string& stored) {
        Json content = Json::parse(stored).at("content");
        for (Json& connection : content["associations"][0]["connections"]) connection.erase("socket");
        return content;
    };
    EXPECT_EQ(without_sockets(state::encode(saved)), without_sockets(text));

    Json later = Json::parse(text);
    later["version"] = 2;
    Json changed = Json::parse(text);
    changed["content"]["saved_at"] = 1;
    for (const std::string& wrong : {later.dump(), changed.dump(), text.substr(0, 200)})
        EXPECT_THROW(state::decode_connections(wrong, sockets), Error);
}

}  // namespace
}  // namespace nvmeofd::test
