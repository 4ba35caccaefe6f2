// What nvmeofctl says about mistakes, and about what a change did.

#include "tests/unit/auth/keys.hpp"
#include "tests/unit/ctl/fixture.hpp"

namespace nvmeofd::ctl {
namespace {

using Messages = Nvmeofctl;
using test::plain_key;
using Words = std::vector<std::string>;

TEST_F(Messages, NoArgumentThatResemblesAKeyIsRepeated) {
    for (Words words : {Words{"allow", "nqn.x", "h", "--dhchap-key-file", plain_key},
                        {"allow", "nqn.x", "h", "--dhchap-ctrl-key-file=" + plain_key},
                        {"allow", "nqn.x", "h", "--dhchap-secret", plain_key},
                        {"allow", "nqn.x", "h", plain_key},
                        {"deny", "nqn.x", plain_key},
                        {"export", "/a", "--listen", plain_key},
                        {"import", plain_key},
                        {"doctor", "--config", plain_key},
                        {plain_key}}) {
        words.emplace_back("--json");
        EXPECT_EQ(run_on(documented("unexport"), words), exit_usage) << words[0];
        EXPECT_THAT(out + err, Not(HasSubstr(plain_key.substr(10, 20))));
        EXPECT_THAT(err, HasSubstr("looks like a secret key"));
    }
}

TEST_F(Messages, AMistakeIsToldInTheWordsOfTheCommandLine) {
    const std::string key = put("key", plain_key);
    const std::vector<std::pair<Words, std::string>> cases{
        {{"export", "/a", "--host", ""}, "--host: expected an NQN"},
        {{"export", "/a", "--subsystem", "a "}, "--subsystem: expected an NQN"},
        {{"export", "/a", "--size", "10"}, "--size: 10 bytes are less than one block"},
        {{"export", "/a", "--size", "1K", "--block-size", "4096"}, "--size: 1024 bytes"},
        {{"export", "/a", "--dhchap-key-file", key}, "exactly one --host"},
        {{"allow", "nqn.x", "--any-host", "--dhchap-key-file", key}, "HOST instead of --any-host"},
        {{"allow", "nqn.x", "h\n"}, "HOST: expected an NQN"},
        {{"allow", "", "h"}, "SUBSYSTEM: it is empty"},
        {{"deny", "nqn.x", ""}, "HOST: it is empty"},
        {{"drain", ""}, "LISTENER: it is empty"},
        {{"disconnect", "--subsystem", ""}, "--subsystem: it is empty"},
        {{"stauts"}, "did you mean `status`?"},
        {{"export", "/a", "--readonly"}, "did you mean --read-only?"},
        {{"export", "--hosts=h"}, "did you mean --host?"},
        {{"--jsn", "status"}, "did you mean --json?"},
        {{"--force", "reload"}, "--force goes after the command"}};
    for (const auto& [words, complaint] : cases) {
        EXPECT_NE(run_on(Json::object(), words), exit_ok) << complaint;
        EXPECT_THAT(err, HasSubstr(complaint));
        EXPECT_TRUE(requests.empty()) << complaint;
    }
}

TEST_F(Messages, TheTimeoutMayComeBeforeTheCommand) {
    const FileDescriptor listener = listen_on_socket();
    EXPECT_EQ(run_alone({"--timeout", "0.05", "health"}), exit_unreachable);
    EXPECT_THAT(err, HasSubstr("did not answer in 0.05 s"));
    EXPECT_EQ(run_alone({"--timeout", "601", "selftest"}), exit_failed);
    EXPECT_THAT(err, HasSubstr("--timeout: expected at most 600 seconds"));
}

TEST_F(Messages, TheConnectLineReconnectsSoonAndGivesTheKeysThatItsHostNeeds) {
    Json result = documented("export");
    result["listeners"][0]["address"] = "192.0.2.1";
    result["hosts"] = {"a", "b", "c"};
    result["authentication"] = {{{"host", "a"}, {"authentication", "none"}},
                                {{"host", "b"}, {"authentication", "one_way"}},
                                {{"host", "c"}, {"authentication", "mutual"}}};
    run_on(result, {"export", "/a"});
    EXPECT_THAT(out, ContainsRegex("On a, run:\n  nvme connect [^\n]* --reconnect-delay=1\n"));
    EXPECT_THAT(out, ContainsRegex("On b, [^\n]*\n  nvme connect [^\n]* --dhchap-secret=\"[^\"]*\"\n"));
    EXPECT_THAT(out, ContainsRegex("On c, [^\n]*\n  nvme connect [^\n]* --dhchap-ctrl-secret="));

    run_on(result, {"export", "/a", "--host", "b", "--dhchap-key-file", put("key", plain_key), "--json"});
    EXPECT_EQ(requests.at(0)["dhchap_key"], plain_key);
    const Json connect = Json::parse(out)["connect"];
    ASSERT_EQ(connect.size(), 1U);
    EXPECT_THAT(connect[0].get<std::string>(), HasSubstr(R"x(--dhchap-secret="$(cat /etc/nvme/hostkey)")x"));

    run_on(documented("unexport"), {"allow", "nqn.x", "b", "--dhchap-key-file", folder / "key"});
    EXPECT_THAT(out, HasSubstr("--dhchap-secret="));
}

TEST_F(Messages, EffectsAndWarningsAreShown) {
    for (const char* command : {"export", "unexport"}) {
        Json result = documented(command);
        result["effects"] = {"one", "two"};
        result["warnings"] = {"three"};
        EXPECT_EQ(run_on(result, {command, "/a"}), exit_ok);
        EXPECT_THAT(out, HasSubstr("\n  one\n  two\n"));
        EXPECT_EQ(err, "warning: three\n");
    }
}

TEST_F(Messages, DenyingAHostThatIsNotListedSaysSo) {
    Json result = documented("unexport");
    result.update({{"changed", false}, {"effects", Json::array()}});
    EXPECT_EQ(run_on(result, {"deny", "nqn.x", "pve1"}), exit_ok);
    EXPECT_EQ(out, "Nothing changed: nqn.x lists no host pve1\n");
}

TEST_F(Messages, ConnectionsPointsOutAReplacedKey) {
    Json result = documented("connections");
    result["controllers"][0]["key_outdated"] = true;
    run_on(result, {"connections"});
    EXPECT_THAT(out, HasSubstr(" OLD KEY "));
}

TEST_F(Messages, AWarningLeavesTheDaemonHealthy) {
    EXPECT_EQ(run_on({{"healthy", true}, {"problems", Json::array()}, {"warnings", {"w"}}}, {"health"}),
              exit_ok);
    EXPECT_EQ(out, "healthy\n  warning: w\n");
}

}  // namespace
}  // namespace nvmeofd::ctl
