#include "tests/unit/auth/keys.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class Commands : public Rig {
protected:
    void SetUp() override {
        configure({file_disk(1, "a")});
        start();
    }

    const target::SubsystemSettings& subsystem() const { return daemon->plane.settings.subsystems.at(0); }
    bool has_drop_ins() const {
        return fs::exists(folder / "config.d") && !fs::is_empty(folder / "config.d");
    }
};

TEST_F(Commands, AnExportIsDurableIdempotentAndLeavesNothingBehind) {
    put_file(config_file, "{}");
    start();
    const Json request{{"path", folder / "b"}, {"size", "2MiB"}, {"hosts", {host1}}};
    Json exported = ask("export", request);
    EXPECT_EQ(exported["changed"], true);
    EXPECT_EQ(exported["size"], 2 * MiB);
    EXPECT_EQ(exported["listeners"][0]["port"], 4420);
    EXPECT_THAT(contents_of(exported["file"].get<std::string>()),
                HasSubstr(exported["uuid"].get<std::string>()));

    start();
    exported["changed"] = false;
    exported["effects"] = Json::array();
    EXPECT_EQ(ask("export", request), exported);
    fs::create_symlink(folder / "b", folder / "link");
    EXPECT_EQ(ask("export", {{"path", folder / "link"}}), exported);

    EXPECT_EQ(ask("unexport", {{"path", folder / "link"}})["changed"], true);
    EXPECT_EQ(ask("unexport", {{"path", folder / "link"}})["changed"], false);
    EXPECT_FALSE(has_drop_ins());
    EXPECT_EQ(fs::file_size(folder / "b"), 2 * MiB);
    EXPECT_EQ(contents_of(config_file), "{}");
}

TEST_F(Commands, AnExportThatCannotWorkWritesNothing) {
    const std::string path = folder / "b";
    EXPECT_THAT(refusal("export", {{"path", path}}), HasSubstr("failed"));
    EXPECT_THAT(refusal("export", {{"path", folder}}), HasSubstr("not a regular file"));
    EXPECT_THAT(refusal("export", {{"path", make_image("empty", 0)}}), HasSubstr("less than one block"));
    EXPECT_THAT(refusal("export", {{"path", folder / "no/b"}, {"size", "1MiB"}}), HasSubstr("failed"));
    EXPECT_THAT(refusal("export", named(1, {{"path", path}, {"size", "1MiB"}})), HasSubstr("is taken"));
    EXPECT_THAT(refusal("export", {{"path", path}, {"size", "1MiB"}, {"hosts", {"\n"}}}),
                HasSubstr("invalid_config"));
    EXPECT_THAT(refusal("export", named(2, {{"path", folder / "a"}})), HasSubstr("already exported"));
    EXPECT_FALSE(has_drop_ins() || fs::exists(path));
}

TEST_F(Commands, AnExportToAFrozenFilesystemDoesNotHoldUpLaterChanges) {
    daemon->scheduler.hang_when([&] { return fs::exists(folder / "frozen"); });
    EXPECT_THAT(refusal("export", {{"path", folder / "frozen"}, {"size", "1MiB"}}),
                HasSubstr("has not answered"));
    EXPECT_EQ(ask("disable", named(1))["changed"], true);

    daemon->scheduler.unhang();
    pass(1s);
    EXPECT_FALSE(has_drop_ins());
}

TEST_F(Commands, TheAdministratorsEntriesAreNamedAndLeftAlone) {
    EXPECT_THAT(refusal("unexport", named(1)), HasSubstr("config.json: subsystems[0].namespaces[0]"));
    EXPECT_THAT(refusal("deny", {{"subsystem", nqn}, {"host", host1}}),
                HasSubstr("config.json: subsystems[0].hosts[0]"));
    EXPECT_THAT(refusal("allow", {{"subsystem", nqn}, {"any_host", true}}), HasSubstr("not_ours"));
    EXPECT_THAT(refusal("export", {{"path", folder / "a"}, {"read_only", true}}), HasSubstr("not_ours"));
    EXPECT_FALSE(has_drop_ins());
}

TEST_F(Commands, EditsThatArePendingElsewhereAreNotApplied) {
    configure({});
    ask("export", {{"path", make_image("b")}, {"subsystem", nqn}});
    EXPECT_TRUE(is_served(1) && is_served(2));

    put_file(config_file, "{");
    EXPECT_THAT(ask("unexport", named(2))["warnings"].dump(), HasSubstr("will refuse the configuration"));
}

TEST_F(Commands, ADropInThatSomebodyEditedIsNotOverwritten) {
    const std::string file = ask("allow", {{"subsystem", nqn}, {"host", host2}})["file"];
    put_file(file, "{}");
    EXPECT_THAT(refusal("export", {{"path", make_image("b")}, {"subsystem", nqn}}),
                HasSubstr("reload first"));
    EXPECT_EQ(contents_of(file), "{}");
}

TEST_F(Commands, UnexportNamesTheHostsThatUseTheDisk) {
    ask("export", {{"path", make_image("b")}, {"subsystem", nqn}});
    connect(host1);
    EXPECT_THAT(refusal("unexport", named(2)), HasSubstr(host1));
    EXPECT_TRUE(is_served(2) && has_drop_ins());
    ask("unexport", named(2, {{"force", true}}));
    EXPECT_FALSE(given(2) || has_drop_ins());
}

TEST_F(Commands, HostsAreAllowedAndDenied) {
    const Json host{{"path", folder / "a"}, {"host", host2}};
    EXPECT_EQ(ask("allow", host)["changed"], true);
    EXPECT_EQ(ask("allow", host)["changed"], false);
    start();
    EXPECT_TRUE(subsystem().hosts.contains(host2));

    EXPECT_EQ(ask("deny", host)["changed"], true);
    EXPECT_EQ(ask("deny", host)["changed"], false);
    EXPECT_FALSE(subsystem().hosts.contains(host2) || has_drop_ins());

    ask("export", {{"path", make_image("b")}, {"allow_any_host", true}});
    EXPECT_THAT(refusal("deny", {{"path", folder / "b"}, {"host", host2}}),
                HasSubstr("would not keep it out"));
    EXPECT_EQ(ask("deny", {{"path", folder / "b"}, {"any_host", true}})["changed"], true);
}

TEST_F(Commands, AKeyShowsOnlyWhereItIsAskedFor) {
    const std::string secret = plain_key.substr(10, 20);
    const Json allowed = ask("allow", {{"subsystem", nqn}, {"host", host2}, {"dhchap_key", plain_key}});
    EXPECT_TRUE(subsystem().hosts.at(host2));
    EXPECT_EQ(fs::status(allowed["file"].get<std::string>()).permissions(), fs::perms(0600));
    EXPECT_EQ(ask("allow", {{"subsystem", nqn}, {"host", host2}})["changed"], false);

    const std::string error =
        refusal("allow", {{"subsystem", nqn}, {"host", host2}, {"dhchap_key", plain_key + "x"}});
    EXPECT_THAT(error, HasSubstr("bad_request"));
    EXPECT_THAT(error + ask("status").dump() + ask("config").dump() + contents_of(state_file) + logged,
                Not(HasSubstr(secret)));
    EXPECT_THAT(ask("config", {{"secrets", true}}).dump(), HasSubstr(secret));
}

TEST_F(Commands, DisableClosesTheDiskOnceItsCommandsHaveEndedAndLasts) {
    std::shared_ptr<storage::Disk> in_flight = given(1)->disk;
    EXPECT_EQ(ask("disable", named(1))["closed"], false);
    EXPECT_TRUE(given(1) && !is_served(1));
    in_flight.reset();
    EXPECT_EQ(ask("disable", named(1))["closed"], true);

    start();
    ask("reload");
    pass(1min);
    EXPECT_TRUE(given(1) && !is_served(1));
    EXPECT_NO_THROW(storage::open_file(folder / "a"));
    EXPECT_EQ(ask("health")["healthy"], true);

    EXPECT_EQ(ask("enable", named(1))["state"], "online");
    EXPECT_TRUE(is_served(1));
    EXPECT_EQ(ask("enable", named(1))["changed"], false);
}

TEST_F(Commands, OnlyEnableClearsAFailedFlush) {
    configure({file_disk(1, "a", {{"size", nullptr}})});
    ask("reload");
    given(1)->disk->mark_flush_failed();
    fs::resize_file(folder / "a", 0);
    pass(2s);
    EXPECT_FALSE(is_served(1));
    fs::resize_file(folder / "a", MiB);
    pass(2s);
    EXPECT_TRUE(is_served(1) && given(1)->disk->flush_failed());

    start();
    ask("reload");
    EXPECT_TRUE(given(1)->disk->flush_failed());
    EXPECT_THAT(ask("health")["problems"].dump(), HasSubstr("a flush has failed"));

    EXPECT_EQ(ask("enable", named(1))["flush_failed"], false);
    EXPECT_FALSE(given(1)->disk->flush_failed());
    start();
    EXPECT_FALSE(given(1)->disk->flush_failed());
}

TEST_F(Commands, DisableTellsOfAFlushThatFailsAsTheDiskCloses) {
    std::shared_ptr<storage::Disk> in_flight = given(1)->disk;
    ask("disable", named(1));
    std::exchange(in_flight, nullptr)->mark_flush_failed();
    EXPECT_EQ(ask("disable", named(1))["flush_failed"], true);
    EXPECT_EQ(ask("enable", named(1))["flush_failed"], false);
}

TEST_F(Commands, DrainSparesAHostsLastPathAndLasts) {
    const auto is_drained = [&](size_t port) {
        return daemon->plane.settings.ports.at(port).ana[1] == target::AnaState::inaccessible;
    };
    connect(host1, 1);
    EXPECT_THAT(refusal("drain", {{"listener", "a"}}), HasSubstr(host1));
    connect(host1, 2);
    EXPECT_EQ(ask("drain", {{"listener", "192.0.2.1"}})["changed"], true);
    EXPECT_THAT(refusal("drain", {{"listener", "b"}}), HasSubstr("in_use"));
    EXPECT_THAT(refusal("drain", {{"listener", "c"}}), HasSubstr("not_found"));

    start();
    EXPECT_TRUE(is_drained(0) && !is_drained(1));
    ask("undrain", {{"listener", "a"}});
    EXPECT_FALSE(is_drained(0));
}

TEST_F(Commands, DisconnectEndsOnlyWhatMatches) {
    for (const std::string& host : {host1, host1, host2}) connect(host);
    EXPECT_EQ(ask("disconnect", {{"subsystem", nqn}, {"controller_id", 1}})["disconnected"], 1);
    EXPECT_EQ(ask("disconnect", {{"host", host1}})["disconnected"], 1);
    EXPECT_EQ(ask("disconnect", {{"host", host1}})["changed"], false);
    EXPECT_EQ(ask("connections")["controllers"][0]["host"], host2);
}

}  // namespace
}  // namespace nvmeofd::test
