// The replies here start from the examples in docs/control-protocol.md, which keeps those true.

#include "tests/unit/ctl/fixture.hpp"

namespace nvmeofd::ctl {
namespace {

TEST_F(Nvmeofctl, StatusShowsWhatIsServed) {
    EXPECT_EQ(run_on(documented("status"), {"status"}), exit_ok) << err;
    EXPECT_THAT(out, ContainsRegex("fabric-a +192.0.2.1:4420 +listening +mlx5_0 +5\n"));
    EXPECT_THAT(out, ContainsRegex("1 +online +block +10 GiB +512 +/dev/vg0/db +at most 10000 IOPS\n"));
    EXPECT_THAT(out, HasSubstr("visible to nqn.2026-12.io.example:host1 (read-only)"));
    EXPECT_THAT(out, HasSubstr("reserved (write_exclusive) by nqn.2026-12.io.example:host1"));
}

TEST_F(Nvmeofctl, StatusSaysWhatIsWrong) {
    Json status = documented("status");
    status["subsystems"][0]["namespaces"][0].update({{"state", "waiting"},
                                                     {"problem", "waiting for /dev/vg0/db"},
                                                     {"size", nullptr},
                                                     {"block_size", nullptr}});
    status["last_reload"].update({{"ok", false}, {"message", "2 mistakes"}});
    status["restart_needed"].push_back("change pollers.cpus (needs a restart)");
    EXPECT_EQ(run_on(status, {"status"}), exit_ok) << err;
    EXPECT_THAT(out, ContainsRegex("waiting +block +- +- [^\n]*\n +waiting for /dev/vg0/db\n"));
    EXPECT_THAT(out, HasSubstr("was refused: 2 mistakes"));
    EXPECT_THAT(out, HasSubstr("Pending: change pollers.cpus (needs a restart)"));
}

TEST_F(Nvmeofctl, JsonIsTheDaemonsResult) {
    for (const char* command : {"status", "connections", "health"}) {
        run_on(documented(command), {command, "--json"});
        EXPECT_EQ(Json::parse(out), documented(command));
    }
}

TEST_F(Nvmeofctl, HealthIsAnExitStatus) {
    EXPECT_EQ(run_on({{"healthy", true}, {"problems", Json::array()}}, {"health"}), exit_ok);
    EXPECT_EQ(run_on(documented("health"), {"health"}), exit_failed);
    EXPECT_THAT(out, HasSubstr("waiting for /dev/vg0/db"));
}

TEST_F(Nvmeofctl, ConnectionsHasARowForEachControllerAndEachEnding) {
    Json result = documented("connections");
    Json ended = result["connections"][0];
    ended.update({{"reason", "keep_alive_expired"}, {"detail", ""}, {"ended_seconds_ago", 7.2}});
    result["recently_ended"] = {ended, ended, ended};
    EXPECT_EQ(run_on(result, {"connections"}), exit_ok) << err;
    EXPECT_THAT(
        out,
        ContainsRegex(
            "host1 +192.0.2.7:40113 +fabric-a +1 +4 +106 +0 +yes +8 min\n +to [^ ]+disks: /dev/vg0/db\n"));
    EXPECT_THAT(out, ContainsRegex("7 s ago .* 3 +8 min +keep_alive_expired\n +to [^ ]+disks\n$"));
    EXPECT_EQ(run_on(result, {"connections", "--queues"}), exit_ok) << err;
    EXPECT_THAT(out, ContainsRegex("128 +106 +0 +mlx5_0 +mlx5_dv"));
}

TEST_F(Nvmeofctl, TablesFit120ColumnsAndKeepNamesWhole) {
    const std::string host = "nqn.2014-08.org.nvmexpress:uuid:15eff467-a609-4926-b099-d7b51a13186d";
    const std::string path = "/dev/disk/by-id/nvme-SAMSUNG_MZQL23T8HCLS-00A07_S64HNE0R500001_1-part1";
    const std::function<void(Json&)> lengthen = [&](Json& value) {
        for (const auto& member : value.items()) {
            if (member.value().is_structured()) lengthen(member.value());
            if (member.key() == "host" || member.key() == "nqn" || member.key() == "subsystem")
                member.value() = host;
            if (member.key() == "path") member.value() = path;
            if (member.key() == "peer") member.value() = "[2001:db8:1234:5678:9abc:def0:1234:5678]:40113";
            if (member.key() == "problem") member.value() = path + " is odd: " + std::string(300, 'x');
        }
    };
    for (const auto& [request, line] : {std::pair("status", std::vector<std::string>{"status"}),
                                        {"connections", {"connections"}},
                                        {"connections", {"connections", "--queues"}},
                                        {"statistics", {"top", "--interval", "0.01"}}}) {
        Json result = documented(request);
        lengthen(result);
        EXPECT_EQ(run_on(result, line), exit_ok) << err;
        EXPECT_THAT(out, HasSubstr(host));
        if (line.back() != "--queues") {
            EXPECT_THAT(out, HasSubstr(path));
        }
        std::istringstream lines(out);
        for (std::string text; std::getline(lines, text);) EXPECT_LE(text.size(), 120) << out;
    }
}

TEST_F(Nvmeofctl, AHostsNameCannotSteerTheTerminal) {
    Json result = documented("connections");
    result["controllers"][0]["host"] = "a\x1b[2J\nb\u009b";
    run_on(result, {"connections"});
    EXPECT_THAT(out, HasSubstr("a\\x1b[2J\\x0ab\\xc2\\x9b "));
    run_on(result, {"connections", "--json"});
    EXPECT_THAT(out, HasSubstr("a\\u001b[2J\\nb\\u009b"));
}

TEST_F(Nvmeofctl, TopDividesDifferencesByTheDaemonsTime) {
    const Json before = documented("statistics");
    Json after = before;
    after["time_seconds"] = before["time_seconds"].get<double>() + 2;
    after["usage"][0]["read"] = {
        {"commands", 3000}, {"bytes", 12288000}, {"errors", 1}, {"latency_seconds", 0.294}};
    after["usage"].push_back(before["usage"][0]);
    after["usage"][1]["host"] = "newcomer";
    after["pollers"][0]["busy_seconds"] = 82.2;

    EXPECT_EQ(run_with({success(before), success(after)}, {"top", "--interval", "0.01", "--json"}), exit_ok)
        << err;
    const Json frame = Json::parse(out);
    EXPECT_NEAR(frame["namespaces"][0]["read"]["iops"], 1500, 0.01);
    EXPECT_NEAR(frame["hosts"][0]["read"]["latency_seconds"], 100e-6, 1e-9);
    EXPECT_EQ(frame["hosts"][1]["host"], "newcomer");

    run_with({success(before), success(after)}, {"top", "--interval", "0.01"});
    EXPECT_THAT(out, HasSubstr("Poller load: 50%"));
    EXPECT_THAT(out, ContainsRegex("host1 +1000 +3.9 MiB +100 us +0 +0 B +- +0 +1 +0 +-\n"));
}

TEST_F(Nvmeofctl, TopSurvivesCountersThatStartAgainAndPutsAHungDiskFirst) {
    const Json before = documented("statistics");
    Json after = before;
    after["time_seconds"] = before["time_seconds"].get<double>() + 1;
    after["usage"][0]["read"]["commands"] = 10;
    after["usage"].push_back(after["usage"][0]);
    after["usage"][1].update({{"nsid", 2}, {"in_flight", 4}, {"oldest_in_flight_seconds", 40.0}});
    after["usage"][1]["read"]["commands"] = 0;
    run_with({success(before), success(after)}, {"top", "--interval", "0.01", "--json"});
    const Json namespaces = Json::parse(out)["namespaces"];
    EXPECT_EQ(namespaces[0]["nsid"], 2);
    EXPECT_NEAR(namespaces[1]["read"]["iops"], 10, 0.01);
}

TEST_F(Nvmeofctl, ADryRunShowsThePlanAndExitsAsTheReloadWould) {
    EXPECT_EQ(run_on(documented("reload"), {"reload", "--dry-run"}), exit_in_use);
    EXPECT_THAT(out, ContainsRegex("remove namespace 2 [^\n]*\n +affects the connected host [^\n]*host1\n"));
    EXPECT_EQ(run_on(documented("reload"), {"reload", "--dry-run", "--force"}), exit_ok);
}

TEST_F(Nvmeofctl, ExportPrintsCommandsThatAreSafeToPaste) {
    Json result = documented("export");
    result.update({{"subsystem", "nqn.x; rm 'a'"}, {"hosts", Json::array()}});
    result["listeners"][0]["address"] = "192.0.2.1";
    EXPECT_EQ(run_on(result, {"export", "/dev/vg0/db"}), exit_ok) << err;
    EXPECT_THAT(out, HasSubstr("Exported /dev/mapper/vg0-db (10 GiB) as namespace 1"));
    EXPECT_THAT(
        out, HasSubstr(R"(nvme connect -t rdma -a 192.0.2.1 -s 4420 -n 'nqn.x; rm '\''a'\''' --ctrl-loss)"));
    EXPECT_THAT(out, HasSubstr(R"(nvmeofctl allow 'nqn.x; rm '\''a'\''' HOST_NQN)"));
}

TEST_F(Nvmeofctl, ExportPrintsOnlyTheCommandsThatAHostCanUse) {
    Json result = documented("export");
    result.update(Json::parse(R"({"allow_any_host": false, "require_authentication": true, "hosts": ["h"],
        "authentication": [{"host": "h", "authentication": "none", "tls": true}],
        "listeners": [{"address": "192.0.2.1", "port": 4420, "transport": "rdma", "tls": "off"},
                      {"address": "192.0.2.1", "port": 4421, "transport": "tcp", "tls": "off"},
                      {"address": "192.0.2.1", "port": 4422, "transport": "tcp", "tls": "optional"}]})"));
    run_on(result, {"export", "/a"});
    EXPECT_THAT(
        out,
        ContainsRegex("run:\n  nvme connect -t tcp -a 192.0.2.1 -s 4422 [^\n]* --tls --tls-key=[^\n]*\n$"));
    result["listeners"].erase(2);
    run_on(result, {"export", "/a"});
    EXPECT_THAT(out, HasSubstr("fits its keys"));
    result["listeners"].clear();
    run_on(result, {"export", "/a"});
    EXPECT_THAT(out, HasSubstr("--listen tcp://"));
}

TEST_F(Nvmeofctl, ChangesSayWhetherAnythingChanged) {
    Json result = documented("unexport");
    run_on(result, {"deny", "nqn.x", "h"});
    EXPECT_EQ(out, "Done: h may not use nqn.x\n");
    result["changed"] = false;
    EXPECT_EQ(run_on(result, {"unexport", "/a"}), exit_ok);
    EXPECT_EQ(out, "Nothing changed: /a is not exported\n");
    run_on(documented("drain"), {"drain", "fabric-a"});
    EXPECT_EQ(out, "Done: the listener fabric-a is drained\n");
    run_on(documented("disconnect"), {"disconnect", "h"});
    EXPECT_EQ(out, "Disconnected 2 controllers\n");
}

TEST_F(Nvmeofctl, DisableSucceedsOnlyOnceTheDiskIsClosed) {
    Json open = documented("disable");
    open["closed"] = false;
    Json closed = documented("disable");
    closed["changed"] = false;
    EXPECT_EQ(run_with({success(open), success(closed)}, {"disable", "/a"}), exit_ok);
    EXPECT_THAT(out, ContainsRegex("^Done: .* is disabled, and its disk is closed"));
    EXPECT_EQ(run_on(open, {"disable", "/a", "--timeout", "1"}), exit_failed);
    EXPECT_THAT(err, HasSubstr("still open"));
}

TEST_F(Nvmeofctl, EnableFailsUnlessTheDiskIsOnline) {
    Json result = documented("disable");
    result.update({{"state", "waiting"}, {"problem", "waiting for /a"}});
    EXPECT_EQ(run_on(result, {"enable", "/a"}), exit_failed);
    EXPECT_THAT(out, HasSubstr("waiting for /a"));
}

TEST_F(Nvmeofctl, ConfigShowWarnsOfABackupWithoutItsKeys) {
    EXPECT_EQ(run_on({{"text", "{}\n"}}, {"config", "show"}), exit_ok);
    EXPECT_EQ(out + err, "{}\n");
    run_on({{"text", "{\"dhchap_key\": \"(redacted)\"}\n"}}, {"config", "show"});
    EXPECT_THAT(err, HasSubstr("--secrets"));
}

}  // namespace
}  // namespace nvmeofd::ctl
