// Commands that take write access away, and replaced keys that connected hosts still use.

#include "daemon/metrics/exposition.hpp"
#include "daemon/protocol/protocol.hpp"
#include "tests/unit/auth/keys.hpp"
#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class Withdrawal : public Rig {
protected:
    void SetUp() override {
        configure({file_disk(1, "a")});
        start();
        ask("export", {{"path", make_image("b")}, {"subsystem", nqn}, {"hosts", {host2}}});
    }

    /// A write of host2 to the namespace, through the first listener, that stays at the disk.
    void hold_a_write(uint32_t nsid) { daemon->plane.held_write = {nqn, host2, nsid, 1}; }

    /// The command fails for as long as the write is held, also when it is repeated.
    void expect_wait(const std::string& command, const Json& arguments, uint32_t nsid) {
        SCOPED_TRACE(command + arguments.dump());
        hold_a_write(nsid);
        for (int round = 0; round < 2; ++round)
            EXPECT_THAT(refusal(command, arguments), HasSubstr("in_flight: the change is in force"));
        daemon->plane.land_held_write();
        EXPECT_EQ(ask(command, arguments)["changed"], false);
    }
};

TEST_F(Withdrawal, ACommandFailsWhileAWriteThatItForbidsCanLand) {
    connect(host2);
    expect_wait("disconnect", {{"host", host2}}, 2);
    expect_wait("drain", {{"listener", "a"}}, 2);
    expect_wait("allow", {{"subsystem", nqn}, {"host", host2}, {"dhchap_key", plain_key}}, 2);
    expect_wait("export", {{"path", folder / "b"}, {"read_only", true}}, 2);
    EXPECT_TRUE(given(2)->read_only);
    expect_wait("deny", {{"subsystem", nqn}, {"host", host2}}, 1);
    EXPECT_FALSE(daemon->plane.settings.subsystems.at(0).hosts.contains(host2));
}

TEST_F(Withdrawal, SoDoesAReload) {
    for (const Json& narrower : {Json{{"read_only", true}}, Json{{"hosts", Json::array({{{"nqn", host1}}})}},
                                 Json{{"ana_group", 2}}}) {
        configure({file_disk(1, "a", narrower)});
        expect_wait("reload", Json::object(), 1);
    }
    configure({});
    expect_wait("reload", Json::object(), 1);
}

TEST_F(Withdrawal, AReloadThatRequiresKeysNamesTheHostsThatItCutsOff) {
    ask("allow", {{"subsystem", nqn}, {"host", host2}, {"dhchap_key", plain_key}});
    connect(host1);
    connect(host2);
    configure({file_disk(1, "a")}, {{"require_authentication", true}});
    EXPECT_EQ(ask("reload", {{"dry_run", true}})["changes"][0]["hosts"], Json::array({host1}));
}

TEST_F(Withdrawal, AHostCanBeDeniedWhereRequiredKeysOverrideAnyHost) {
    ask("allow", {{"subsystem", nqn}, {"host", host2}, {"dhchap_key", plain_key}});
    configure({file_disk(1, "a")}, {{"require_authentication", true}, {"allow_any_host", true}});
    ask("reload");
    ask("deny", {{"subsystem", nqn}, {"host", host2}});
    EXPECT_FALSE(daemon->plane.settings.subsystems.at(0).hosts.contains(host2));
}

TEST_F(Withdrawal, AWriteThatACommandHasNothingToDoWithDoesNotHoldItUp) {
    hold_a_write(2);
    connect(host1);
    ask("disconnect", {{"host", host1}});
    ask("drain", {{"listener", "b"}});
    ask("undrain", {{"listener", "a"}});
    ask("export", {{"path", make_image("c")}, {"subsystem", nqn}});
    ask("deny", {{"subsystem", nqn}, {"host", "nqn.2026-12.io.example:host3"}});
    configure({file_disk(1, "a", {{"read_only", true}})});
    EXPECT_EQ(ask("reload")["changed"], true);
}

TEST_F(Withdrawal, OtherChangesGoAheadWhileACommandWaits) {
    hold_a_write(2);
    std::string reply;
    protocol::handle(daemon->service, Json{{"command", "deny"}, {"subsystem", nqn}, {"host", host2}}.dump(),
                     [&](std::string line) { reply = std::move(line); });
    EXPECT_EQ(ask("disable", named(1))["changed"], true);
    EXPECT_EQ(reply, "");
    daemon->plane.land_held_write();
    pass(1s);
    EXPECT_THAT(reply, HasSubstr(R"("ok":true)"));
}

TEST_F(Withdrawal, ATimeoutStillTellsWhatTheChangeDid) {
    hold_a_write(2);
    EXPECT_THAT(refusal("deny", {{"subsystem", nqn}, {"host", host2}}), HasSubstr("loses access to"));
}

TEST_F(Withdrawal, UnexportSucceedsOnlyOnceTheDiskIsClosed) {
    std::shared_ptr<storage::Disk> in_flight = given(2)->disk;
    fs::create_symlink(folder / "b", folder / "link");
    for (const Json& name :
         {named(2), named(2), Json{{"path", folder / "b"}}, Json{{"path", folder / "link"}}})
        EXPECT_THAT(refusal("unexport", name), HasSubstr("the disk is still open"));
    EXPECT_FALSE(given(2));
    EXPECT_EQ(ask("unexport", {{"path", make_image("other")}})["changed"], false);
    in_flight.reset();
    ask("unexport", named(2));
    EXPECT_NO_THROW(storage::open_file(folder / "b"));
}

TEST_F(Withdrawal, UnexportTellsOfAFailedFlush) {
    given(2)->disk->mark_flush_failed();
    EXPECT_THAT(ask("unexport", named(2))["warnings"].dump(), HasSubstr("a flush has failed"));
}

TEST_F(Withdrawal, ControllersThatUseAReplacedKeyShowEverywhereAndLeaveItHealthy) {
    connect(host1);
    connect(host2);
    daemon->plane.connected[1].key_outdated = true;
    const auto warns = ::testing::ElementsAre(
        ::testing::AllOf(HasSubstr(host2), HasSubstr("controller 2"), HasSubstr("dhchap_secret")));
    const auto warnings = [&](const std::string& command, const Json& arguments) {
        return ask(command, arguments).at("warnings").get<std::vector<std::string>>();
    };
    EXPECT_THAT(warnings("allow", {{"subsystem", nqn}, {"host", host2}, {"dhchap_key", plain_key}}), warns);
    EXPECT_THAT(warnings("reload", Json::object()), warns);
    EXPECT_THAT(warnings("health", Json::object()), warns);
    EXPECT_EQ(ask("health")["healthy"], true);

    const Json controllers = ask("connections")["controllers"];
    EXPECT_EQ(controllers[0].at("key_outdated"), false);
    EXPECT_EQ(controllers[1].at("key_outdated"), true);
    EXPECT_THAT(metrics::render(daemon->service, {}),
                HasSubstr("nvmeofd_controllers_key_outdated{subsystem=\"" + nqn + "\"} 1\n"));
}

}  // namespace
}  // namespace nvmeofd::test
