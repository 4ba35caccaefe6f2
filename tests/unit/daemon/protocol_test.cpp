#include "daemon/protocol/protocol.hpp"

#include "tests/unit/daemon/rig.hpp"

namespace nvmeofd::test {
namespace {

class Protocol : public Rig {
protected:
    void SetUp() override {
        configure({file_disk(1, "a")});
        start();
    }
};

TEST_F(Protocol, AMalformedRequestIsToldWhatIsWrong) {
    const std::string hosts = Json(std::vector<std::string>(4097, "h")).dump();
    const std::vector<std::pair<std::string, std::string>> cases{
        {"", "one JSON object"},
        {"[]", "one JSON object"},
        {R"({"command": "status")", "one JSON object"},
        {"{\"command\": \"\xff\"}", "one JSON object"},
        {R"({"command": 1e999})", "one JSON object"},
        {std::string(100'000, '['), "nested too deeply"},
        {"{}", "is required"},
        {R"({"command": 1})", "has to be a string"},
        {R"({"command": "\u001b[2J"})", R"(unknown command "\x1b[2J")"},
        {R"({"command": "status", "version": 2})", "speaks version 1"},
        {R"({"command": "reload", "dry-run": true})", "unknown argument"},
        {R"({"command": "reload", "force": "no"})", "true or false"},
        {R"({"command": "export", "path": "a"})", "absolute"},
        {R"({"command": "export", "path": "/a\u0000b"})", "NUL"},
        {R"({"command": "export", "path": "/a", "nsid": -1})", "whole number"},
        {R"({"command": "export", "path": "/a", "nsid": 4294967297})", "whole number"},
        {R"({"command": "export", "path": "/a", "size": "lots"})", "size"},
        {R"({"command": "export", "path": "/a", "block_size": 1024})", "512 or 4096"},
        {R"({"command": "export", "path": "/a", "listen": [{"address": "x"}]})", "address"},
        {R"({"command": "export", "path": "/a", "hosts": )" + hosts + "}", "more than 4096"},
        {R"({"command": "disable", "subsystem": "s"})", "nsid"},
        {R"({"command": "allow", "subsystem": "s"})", "any_host"},
        {R"({"command": "adopt", "path": "/a", "identity": "old"})", "keep"},
        {R"({"command": "disconnect"})", "give"}};
    for (const auto& [request, complaint] : cases) {
        SCOPED_TRACE(request.substr(0, 80));
        Json error = reply_to(request)["error"];
        EXPECT_EQ(error["code"], "bad_request");
        EXPECT_THAT(error.value("message", ""), HasSubstr(complaint));
    }
    EXPECT_EQ(ask("health", {{"version", 1}})["healthy"], true);
}

TEST_F(Protocol, WhatDoesNotExistIsNotFound) {
    EXPECT_THAT(refusal("disable", named(9)), HasSubstr("not_found"));
    EXPECT_THAT(refusal("enable", {{"path", folder / "b"}}), HasSubstr("not_found"));
    EXPECT_THAT(refusal("allow", {{"subsystem", host1}, {"host", host2}}), HasSubstr("not_found"));
}

TEST_F(Protocol, AHostsNameCannotSpoilAReply) {
    connect("\"\n\xff");
    EXPECT_EQ(ask("connections")["controllers"][0]["host"], "\"\n\xef\xbf\xbd");
}

TEST_F(Protocol, LookingWaitsForNeitherAChangeNorAWedgedPoller) {
    std::string exported;
    daemon->scheduler.hang_when([] { return true; });
    const Json request{{"command", "export"}, {"path", make_image("b")}};
    protocol::handle(daemon->service, request.dump(),
                     [&](std::string reply) { exported = std::move(reply); });
    daemon->plane.wedged = true;
    EXPECT_THAT(ask("health")["problems"].dump(), HasSubstr("poller 0 does not answer"));
    EXPECT_EQ(ask("status")["pollers"][0]["responsive"], false);
    EXPECT_EQ(exported, "");

    daemon->scheduler.unhang();
    pass(1s);
    EXPECT_THAT(exported, HasSubstr(R"("ok":true)"));
}

TEST_F(Protocol, AChangeThatIsUnderWayAsTheDaemonStopsFails) {
    std::vector<std::string> replies;
    daemon->scheduler.hang_when([] { return true; });
    for (const Json& request :
         {named(1, {{"command", "adopt"}, {"identity", "keep"}}), Json{{"command", "reload"}}}) {
        protocol::handle(daemon->service, request.dump(),
                         [&](std::string reply) { replies.push_back(std::move(reply)); });
    }
    pass(1ms);
    daemon->service.changes.close();
    daemon->service.exports.freeze();
    daemon->service.exports.close();
    daemon->scheduler.unhang();
    pass(1s);
    EXPECT_THAT(replies, ::testing::ElementsAre(HasSubstr("is stopping"), HasSubstr("is stopping")));
    EXPECT_TRUE(daemon->service.exports.disks().closing().empty());
}

/// Every member's path, through the first entry of each list.
void list_members(const Json& value, const std::string& path, std::set<std::string>& members) {
    if (value.is_array() && !value.empty()) list_members(value[0], path, members);
    if (!value.is_object()) return;
    for (const auto& member : value.items()) {
        const std::string inner = fmt::format("{}/{}", path, member.key());
        members.insert(inner);
        list_members(member.value(), inner, members);
    }
}

TEST_F(Protocol, TheManualShowsEveryMemberOfEveryResult) {
    const std::string manual = contents_of(NVMEOFD_SOURCE_DIR "/docs/control-protocol.md");
    connect(host1);
    daemon->plane.usage = {{nqn, 1, host1}};
    configure({file_disk(1, "a"), file_disk(2, "b")});
    const std::vector<std::pair<std::string, Json>> requests{{"status", {}},
                                                             {"health", {}},
                                                             {"connections", {}},
                                                             {"statistics", {}},
                                                             {"reload", {}},
                                                             {"export", {{"path", make_image("c")}}},
                                                             {"unexport", {{"path", folder / "c"}}},
                                                             {"disable", named(1)},
                                                             {"drain", {{"listener", "b"}}},
                                                             {"disconnect", {{"host", host1}}}};
    for (const auto& [command, arguments] : requests) {
        const size_t first = manual.find("```json", manual.find(fmt::format("### `{}`", command))) + 7;
        std::set<std::string> documented;
        std::set<std::string> sent;
        list_members(Json::parse(manual.substr(first, manual.find("```", first) - first)), command,
                     documented);
        list_members(ask(command, arguments), command, sent);
        EXPECT_THAT(sent, ::testing::IsSubsetOf(documented));
    }
}

}  // namespace
}  // namespace nvmeofd::test
