#include "tests/unit/ctl/fixture.hpp"

namespace nvmeofd::ctl {
namespace {

std::string failure(const char* code) {
    return Json{{"ok", false}, {"error", {{"code", code}, {"message", "no\x1b[2J"}, {"details", {"host1"}}}}}
               .dump() +
           '\n';
}

TEST_F(Nvmeofctl, SaysThatTheDaemonIsNotRunning) {
    EXPECT_EQ(run_alone({"status"}), exit_unreachable);
    EXPECT_THAT(err, HasSubstr("systemctl start nvmeofd"));

    listen_on_socket();  // leaves the file behind, as a crash does
    EXPECT_EQ(run_alone({"health", "--json"}), exit_unreachable);
    EXPECT_EQ(Json::parse(out)["error"]["code"], "unreachable");
    EXPECT_THAT(err, HasSubstr("not running"));
}

TEST_F(Nvmeofctl, GivesUpOnASilentDaemon) {
    const FileDescriptor listener = listen_on_socket();
    EXPECT_EQ(run_alone({"health", "--timeout", "0.05"}), exit_unreachable);
    EXPECT_THAT(err, HasSubstr("did not answer in 0.05 s"));
}

TEST_F(Nvmeofctl, SaysThatTheOutcomeIsUnknownWhenTheDaemonDies) {
    EXPECT_EQ(run_with({R"({"ok": tr)"}, {"reload"}), exit_unreachable);
    EXPECT_THAT(err, HasSubstr("repeating the command is safe"));
}

TEST_F(Nvmeofctl, ReportsAReplyThatItCannotRead) {
    for (const std::string& reply : {std::string("hello\n"), std::string("[]\n"), success(Json::object())}) {
        EXPECT_EQ(run_with({reply}, {"status"}), exit_failed);
        EXPECT_THAT(err, HasSubstr("not as expected"));
    }
}

TEST_F(Nvmeofctl, TurnsErrorCodesIntoExitStatuses) {
    EXPECT_EQ(run_with({failure("invalid_config")}, {"reload"}), exit_failed);
    EXPECT_EQ(err, "nvmeofctl: no\\x1b[2J\n  host1\n");
    EXPECT_EQ(out, "");
    EXPECT_EQ(run_with({failure("bad_request")}, {"reload"}), exit_usage);
    EXPECT_EQ(run_with({failure("in_use")}, {"reload", "--json"}), exit_in_use);
    EXPECT_THAT(err, HasSubstr("Nothing has changed"));
    EXPECT_EQ(Json::parse(out)["error"]["details"][0], "host1");
}

TEST_F(Nvmeofctl, FailsWhenItsOutputIsLost) {
    std::ofstream full("/dev/full");
    std::ostringstream errors;
    EXPECT_EQ(run({"--socket", socket_path, "doctor", "--config", put("config.json", "{}")}, {full, errors}),
              exit_failed);
    EXPECT_THAT(errors.str(), HasSubstr("cannot write the output"));
}

}  // namespace
}  // namespace nvmeofd::ctl
