// The daemon's part in volumes, by the test's clock. tests/unit/volumes has the service.

#include <fstream>

#include "daemon/metrics/exposition.hpp"
#include "daemon/state/formats.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class Volumes : public Rig {
protected:
    void SetUp() override {
        const Json pool{{"name", "files"}, {"type", "directory"}, {"path", folder}};
        std::ofstream(config_file) << Json{{"listeners", Json::array({{{"address", "192.0.2.1"}}})},
                                           {"pools", Json::array({pool})}};
        start();
        make_image("disk.img");
        ask("serve_volume", {{"volume", "files/db"},
                             {"subsystem", nqn},
                             {"disk", "disk"},
                             {"size", MiB},
                             {"uuid", "0b6d1c0e-52f4-4c3a-9d57-8f1e2a3b4c5d"}});
    }

    static Json attachment(const std::string& host, const std::vector<std::string>& known = {}) {
        return {{"subsystem", nqn}, {"host", host}, {"known_hosts", known}};
    }

    Json pause() { return ask("pause_writes", {{"subsystems", Json::array({nqn})}}); }
};

TEST_F(Volumes, APauseEndsByItselfWithinTenSeconds) {
    Json paused = pause();
    pass(9s);
    EXPECT_EQ(ask("resume_writes", paused)["lasted"], true);

    paused = pause();
    pass(9900ms);
    EXPECT_THAT(logged, HasSubstr("writes go on"));
    EXPECT_EQ(ask("resume_writes", paused)["lasted"], false);

    paused = pause();
    start();
    EXPECT_EQ(ask("resume_writes", paused)["lasted"], false);
}

TEST_F(Volumes, NoPauseWithoutAGoodFlush) {
    given(1)->disk->mark_flush_failed();
    EXPECT_THAT(refusal("pause_writes", {{"subsystems", Json::array({nqn})}}),
                HasSubstr("a flush has failed"));
    ask("disable", named(1));
    EXPECT_THAT(refusal("pause_writes", {{"subsystems", Json::array({nqn})}}), HasSubstr("is not online"));
    ask("enable", named(1));
    EXPECT_EQ(ask("resume_writes", pause())["lasted"], true);
}

TEST_F(Volumes, NeitherDetachNorTheNextAttachAnswersWhileAnOldWriteCanLand) {
    ask("attach_volume", attachment(host1));
    daemon->plane.held_write = {nqn, host1, 1, 1};
    for (int round = 0; round < 2; ++round)
        EXPECT_THAT(refusal("detach_volume", {{"subsystem", nqn}, {"host", host1}}), HasSubstr("in_flight"));
    EXPECT_THAT(refusal("attach_volume", attachment(host2)), HasSubstr("in_flight"));
    daemon->plane.land_held_write();
    EXPECT_EQ(ask("detach_volume", {{"subsystem", nqn}, {"host", host1}})["changed"], false);
}

TEST_F(Volumes, DetachWaitsForAnEarlierDaemonThatStillHasTheDisk) {
    ask("attach_volume", attachment(host1));
    daemon.reset();
    std::optional<storage::OpenedDisk> earlier = storage::open_file(folder / "disk.img");
    start();
    EXPECT_THAT(refusal("detach_volume", {{"subsystem", nqn}}), HasSubstr("in_flight"));
    EXPECT_THAT(refusal("attach_volume", attachment(host2)), HasSubstr("unreachable"));
    earlier.reset();
    EXPECT_EQ(ask("detach_volume", {{"subsystem", nqn}})["changed"], false);
}

TEST_F(Volumes, AnAttachIsRefusedIfItsCheckMissedAHost) {
    ask("attach_volume", attachment(host1));
    EXPECT_THAT(refusal("attach_volume", attachment(host2)), HasSubstr("busy"));
    EXPECT_EQ(ask("attach_volume", attachment(host2, {host1}))["changed"], true);
}

TEST_F(Volumes, NoOtherCommandChangesTheDiskOrItsIdentity) {
    EXPECT_THAT(refusal("export", {{"path", folder / "disk.img"}, {"size", 2 * MiB}}), HasSubstr("not_ours"));
    EXPECT_THAT(refusal("adopt", named(1, {{"identity", "new"}})), HasSubstr("not_ours"));
    EXPECT_THAT(refusal("export", {{"path", make_image("other")}, {"subsystem", nqn}}),
                HasSubstr("only its namespace 1"));
    EXPECT_EQ(status_of(1)["uuid"], "0b6d1c0e-52f4-4c3a-9d57-8f1e2a3b4c5d");
    EXPECT_EQ(status_of(1)["size"], MiB);
}

TEST_F(Volumes, TheStateKeepsAVolumeUntilItIsGoneForGood) {
    ask("unserve_volume", {{"subsystem", nqn}});
    EXPECT_EQ(daemon->state_store.current().disks.size(), 1U);
    ask("unserve_volume", {{"subsystem", nqn}, {"for_good", true}});
    pass(1s);
    EXPECT_EQ(state::decode_state(*state::read_file(state_file)), state::State{});
}

TEST_F(Volumes, ASilentServiceIsAProblemAndItsFiguresAreDropped) {
    const Json pool{{"name", "files"}, {"type", "directory"}, {"size", 100}, {"used", 7}};
    EXPECT_TRUE(daemon->service.exports.pools().service_is_wanted());
    ask("report_pools", {{"pools", Json::array({pool})}});
    EXPECT_FALSE(daemon->service.exports.pools().service_is_wanted());
    EXPECT_THAT(metrics::render(daemon->service, {}),
                HasSubstr("nvmeofd_pool_used_bytes{pool=\"files\"} 7\n"));
    EXPECT_EQ(ask("health")["healthy"], true);

    pass(61s);
    EXPECT_TRUE(daemon->service.exports.pools().service_is_wanted());
    EXPECT_THAT(ask("health")["problems"].dump(), HasSubstr("does not report"));
    EXPECT_EQ(ask("status")["pools"][0]["used"], nullptr);
    EXPECT_THAT(metrics::render(daemon->service, {}), HasSubstr("nvmeofd_pool_ready{pool=\"files\"} 0\n"));
}

TEST(StateEncoder, WritesWhatAFreshOneDoes) {
    state::State state;
    state::State copy;
    state::StateEncoder encoder;
    for (const uint32_t step : {5, 1, 9, 3, 1, 5, 7, 9, 3, 7}) {
        const state::NamespaceId id{R"(nqn."namespaces":[])", step};
        if (!state.disks.erase(id))
            state.disks[id] = {.identity = {.eui64 = {1}}, .block_size = 512, .size = MiB};
        if (!state.disks.empty()) state.disks.begin()->second.size += 512;
        state.serials[id.subsystem] = R"("namespaces": [])";
        if (!state.serials.erase(std::to_string(step))) state.serials[std::to_string(step)] = "serial";
        copy.catch_up_with(state);
        EXPECT_EQ(copy, state);
        const std::string text = encoder.encode(state);
        EXPECT_EQ(text, nlohmann::json::parse(text).dump(2) + '\n');
        EXPECT_EQ(text, state::encode(state));
        EXPECT_EQ(state::decode_state(text), state);
    }
}

}  // namespace
}  // namespace nvmeofd::test
