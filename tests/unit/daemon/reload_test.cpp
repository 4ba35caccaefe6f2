#include "tests/unit/auth/keys.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class Reload : public Rig {
protected:
    void SetUp() override {
        configure({file_disk(1, "a"), memory_disk(2, "ram", "2MiB")});
        start();
        connect(host1);
    }

    /// From now on, the target must not be without this very disk for a moment.
    void expect_no_pause(uint32_t nsid) {
        daemon->plane.on_apply = [this, nsid, disk = given(nsid)->disk] {
            EXPECT_TRUE(given(nsid) && given(nsid)->disk == disk);
        };
    }
};

TEST_F(Reload, ABadFileChangesNothing) {
    const Json before = ask("status")["subsystems"];
    configure({file_disk(1, "a", {{"raed_only", true}}), file_disk(3, "c", {{"block_size", 7}})});
    const std::string error = refusal("reload");
    EXPECT_THAT(error, HasSubstr("invalid_config"));
    EXPECT_THAT(error, HasSubstr("raed_only"));
    EXPECT_THAT(error, HasSubstr("block_size"));
    EXPECT_EQ(ask("status")["subsystems"], before);
    EXPECT_FALSE(fs::exists(folder / "c"));
    EXPECT_EQ(ask("health")["healthy"], false);

    configure({file_disk(1, "a"), memory_disk(2, "ram", "2MiB")});
    EXPECT_EQ(ask("reload")["changed"], false);
    EXPECT_EQ(ask("health")["healthy"], true);
}

TEST_F(Reload, TakingADiskFromAConnectedHostIsRefused) {
    const Json ram = memory_disk(2, "ram", "2MiB");
    const std::vector<std::vector<Json>> losses{{ram},
                                                {file_disk(1, "other"), ram},
                                                {file_disk(1, "a", {{"uuid", uuid1}}), ram},
                                                {file_disk(1, "a", {{"block_size", 4096}}), ram},
                                                {file_disk(1, "a"), memory_disk(2, "null", "2MiB")},
                                                {file_disk(1, "a"), memory_disk(2, "ram", "1MiB")}};
    const Json before = ask("status")["subsystems"];
    for (const std::vector<Json>& namespaces : losses) {
        SCOPED_TRACE(Json(namespaces).dump());
        configure(namespaces);
        const Json plan = ask("reload", {{"dry_run", true}});
        EXPECT_EQ(plan["needs_force"], true);
        EXPECT_EQ(plan["changes"][0]["hosts"], Json::array({host1}));
        EXPECT_THAT(refusal("reload"), ::testing::AllOf(HasSubstr("in_use"), HasSubstr(host1)));
        EXPECT_EQ(ask("status")["subsystems"], before);
    }
    EXPECT_FALSE(fs::exists(folder / "other"));

    ask("reload", {{"force", true}});
    EXPECT_EQ(given(2)->geometry.size, MiB);
}

TEST_F(Reload, AHostThatCannotSeeANamespaceDoesNotHoldIt) {
    configure({file_disk(1, "a", {{"hosts", Json::array()}}), memory_disk(2, "ram", "2MiB")});
    EXPECT_EQ(ask("reload")["changes"][0]["hosts"], Json::array({host1}));
    configure({memory_disk(2, "ram", "2MiB")});
    ask("reload");
    EXPECT_FALSE(given(1));
}

TEST_F(Reload, OthersComeAndGoWithoutAPause) {
    expect_no_pause(1);
    configure({file_disk(1, "a", {{"qos", {{"iops", 100}}}, {"size", "3MiB"}}), file_disk(3, "c")},
              {{"allow_any_host", true}});
    ask("reload", {{"force", true}});
    EXPECT_TRUE(!given(2) && is_served(3));
    EXPECT_EQ(given(1)->limits.commands_per_second, 100U);
    EXPECT_EQ(given(1)->geometry.size, 3 * MiB);
    EXPECT_TRUE(descriptors.kept.empty());
}

TEST_F(Reload, AnotherPathToTheSameDiskIsNoLoss) {
    expect_no_pause(1);
    fs::create_symlink(folder / "a", folder / "link");
    configure({file_disk(1, "link"), memory_disk(2, "ram", "2MiB")});
    EXPECT_THAT(ask("reload")["changes"].dump(), HasSubstr("which is the same disk"));
}

TEST_F(Reload, AnotherDiskIsARemovalAndAnAddition) {
    const target::Identity old = given(1)->identity;
    daemon->plane.on_apply = [&] { EXPECT_FALSE(given(1) && given(1)->identity == old); };
    configure({file_disk(1, "other")});
    ask("reload", {{"force", true}});
    EXPECT_TRUE(is_served(1));
}

TEST_F(Reload, NoDiskOrIdentityIsServedTwice) {
    fs::create_hard_link(folder / "a", folder / "link");
    configure({file_disk(1, "a"), file_disk(3, "link")});
    EXPECT_THAT(refusal("reload", {{"force", true}}), HasSubstr("is already exported as namespace 1"));

    configure({file_disk(1, "a"), file_disk(3, "c", {{"uuid", status_of(1)["uuid"]}})});
    EXPECT_THAT(refusal("reload", {{"force", true}}), HasSubstr("two namespaces one identity"));
}

TEST_F(Reload, GrowthShowsByItselfAndAtOnceOnAReload) {
    expect_no_pause(1);
    fs::resize_file(folder / "a", 2 * MiB);
    pass(2s);
    EXPECT_EQ(given(1)->geometry.size, 2 * MiB);

    fs::resize_file(folder / "a", 3 * MiB);
    ask("reload");
    pass(20ms);
    EXPECT_EQ(given(1)->geometry.size, 3 * MiB);
}

TEST_F(Reload, AFileThatCannotGrowGoesOnServingAndIsReported) {
    expect_no_pause(1);
    configure({file_disk(1, "a", {{"size", "2MiB"}}), memory_disk(2, "ram", "2MiB")});
    std::optional<NoRoom> full(std::in_place);
    const Json result = ask("reload");
    full.reset();
    EXPECT_THAT(result["warnings"].dump(), HasSubstr("less than its configured size"));
    EXPECT_THAT(logged, HasSubstr("cannot grow"));
    pass(1min);
    EXPECT_EQ(ask("health")["healthy"], false);
}

TEST_F(Reload, ASettingThatNeedsARestartIsNamed) {
    Json config = Json::parse(contents_of(config_file));
    config["rdma"] = {{"provider", "verbs"}};
    put_file(config_file, config.dump());
    EXPECT_EQ(ask("reload")["changes"][0]["needs_restart"], true);
    ask("reload");
    EXPECT_THAT(ask("status")["restart_needed"].dump(), HasSubstr("rdma.provider"));
}

TEST_F(Reload, AChangedKeyFileIsReadAgain) {
    put_file(folder / "key", plain_key);
    fs::permissions(folder / "key", fs::perms::owner_read | fs::perms::owner_write);
    const Json host{{"nqn", host1}, {"dhchap_key", {{"file", folder / "key"}}}};
    configure({file_disk(1, "a"), memory_disk(2, "ram", "2MiB")}, {{"hosts", Json::array({host})}});
    ask("reload");
    const auto first = daemon->plane.settings.subsystems[0].hosts.at(host1);

    put_file(folder / "key", sha384_key);
    EXPECT_THAT(ask("reload")["changes"].dump(), HasSubstr("take new keys"));
    EXPECT_TRUE(first && daemon->plane.settings.subsystems[0].hosts.at(host1) != first);
}

TEST_F(Reload, ListenersStartOnlyOnceTheNamespacesAreThere) {
    bool listened = false;
    daemon->plane.on_listen = [&] { listened = is_served(3); };
    configure({file_disk(1, "a"), memory_disk(2, "ram", "2MiB"), file_disk(3, "c")});
    ask("reload");
    EXPECT_TRUE(listened);
}

TEST_F(Reload, ADiskThatHangsAsItOpensHoldsUpNothingElse) {
    daemon->scheduler.hang_when([&] { return fs::exists(folder / "hung"); });
    configure({file_disk(1, "a"), memory_disk(2, "ram", "2MiB"), file_disk(3, "hung"), file_disk(4, "d")});
    EXPECT_THAT(ask("reload")["warnings"].dump(), HasSubstr("hung to open"));
    EXPECT_TRUE(is_served(4));

    const Time asked = daemon->scheduler.now();
    ask("reload");
    EXPECT_LT(daemon->scheduler.now() - asked, 100ms);

    daemon->scheduler.unhang();
    pass(1s);
    EXPECT_TRUE(is_served(3));
}

TEST_F(Reload, ADiskWithACommandInFlightIsNotOpenedAgainBeforeThatEnds) {
    std::shared_ptr<storage::Disk> in_flight = given(1)->disk;
    configure({});
    ask("reload", {{"force", true}});
    configure({file_disk(1, "a"), file_disk(3, "c")});
    ask("reload");
    pass(1min);
    EXPECT_TRUE(!is_served(1) && is_served(3));
    EXPECT_THAT(status_of(1)["problem"].dump(), HasSubstr("to close"));

    in_flight.reset();
    pass(2s);
    EXPECT_TRUE(is_served(1));
}

}  // namespace
}  // namespace nvmeofd::test
