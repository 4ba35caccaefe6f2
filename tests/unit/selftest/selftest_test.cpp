// The checks themselves need a device that carries both ends, and run in the lab.
#include "ctl/selftest/selftest.hpp"
#include "core/version/version.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>

#include <csignal>
#include <fstream>
#include <set>
#include <sstream>

#include "core/error.hpp"
#include "core/file_descriptor.hpp"
#include "core/scratch_folder.hpp"
#include "ctl/selftest/checks.hpp"
#include "ctl/selftest/supervisor.hpp"
#include "tests/sim/fabric/fabric.hpp"

namespace nvmeofd::selftest {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;
namespace fs = std::filesystem;

constexpr Duration usual_timeout = 60s;

[[noreturn]] void hang() {
    for (;;) pause();
}

class InFolder : public testing::Test {
protected:
    fs::path script(const fs::path& name, const std::string& body) {
        fs::path file = folder_ / name;
        fs::create_directories(file.parent_path());
        std::ofstream(file) << "#!/bin/sh\n" << body << '\n';
        fs::permissions(file, fs::perms::owner_all);
        return file;
    }

    const ScratchFolder scratch_{testing::TempDir(), "nvmeofd-test"};
    const fs::path folder_ = scratch_.path();
};

/// Work that leaves a file and a process behind, says where, and then does what the test wants.
class Supervisor : public testing::Test {
protected:
    std::optional<std::string> run(const std::function<void()>& then, Duration limit = usual_timeout) {
        const auto work = [&](const fs::path& scratch, const LineHandler& send) {
            std::ofstream(scratch / "file") << "text";
            const Child grandchild([] {
                closefrom(STDERR_FILENO + 1);
                hang();
            });
            send(scratch);
            send(std::to_string(grandchild.id()));
            then();
        };
        std::vector<std::string> lines;
        std::optional<std::string> end = supervise(
            work, [&](const std::string& line) { lines.push_back(line); }, limit);
        EXPECT_FALSE(fs::exists(lines.at(0)));
        EXPECT_FALSE(fs::exists("/proc/" + lines.at(1)));
        return end;
    }
};

TEST_F(Supervisor, ClearsUpAfterWorkThatFinishes) {
    EXPECT_EQ(run([] {}), std::nullopt);
}

TEST_F(Supervisor, NamesACrash) {
    EXPECT_EQ(run([] { raise(SIGKILL); }), "the initiator was killed by SIGKILL");
    EXPECT_EQ(run([] { _exit(3); }), "the initiator exited with status 3");
}

TEST_F(Supervisor, EndsWorkThatHangs) {
    EXPECT_EQ(run(hang, 1500ms), "the initiator made no progress for 1.5 s");
}

TEST_F(Supervisor, ClearsUpWhenItIsToldToEnd) {
    for (const int number : {SIGHUP, SIGINT, SIGPIPE, SIGTERM}) {
        const auto before = std::signal(number, SIG_DFL);
        const auto signal_parent = [number] {
            kill(getppid(), number);
            hang();
        };
        EXPECT_EQ(run(signal_parent), "interrupted by " + signal_name(number));
        std::signal(number, before);
    }
}

TEST_F(Supervisor, EndsAProcessThatHasLostItsParentDeathSignal) {
    const auto work = [](const fs::path&, const LineHandler& send) {
        const pid_t orphan = fork();
        if (orphan != 0) return send(std::to_string(orphan));
        closefrom(STDIN_FILENO);
        sleep(30);
        _exit(0);
    };
    std::string orphan;
    const auto take = [&](const std::string& line) { orphan = line; };
    EXPECT_EQ(supervise(work, take, usual_timeout), std::nullopt);
    EXPECT_FALSE(fs::exists("/proc/" + orphan));
}

TEST_F(Supervisor, PassesOnLinesLongerThanAPipe) {
    const std::string line(200'000, 'x');
    std::vector<std::string> lines;
    const auto work = [&](const fs::path&, const LineHandler& send) { send(line), send(""); };
    EXPECT_EQ(supervise(
                  work, [&](const std::string& got) { lines.push_back(got); }, usual_timeout),
              std::nullopt);
    EXPECT_TRUE(lines == std::vector<std::string>({line, ""}));
}

/// A script plays the daemon.
class Target : public InFolder {
protected:
    PrivateTarget start(const std::string& body, Duration timeout = usual_timeout) {
        const auto ask = [this](const std::string& socket, const Json& request, double) {
            EXPECT_EQ(socket, folder_ / "target/socket");
            if (!fs::exists(socket)) throw Error("nothing listens", ENOENT);
            return request.at("command") == "health" ? Json{{"problems", problems_}}
                                                     : Json{{"version", "9.9"}};
        };
        return {{.program = script("nvmeofd", body),
                 .folder = folder_ / "target",
                 .listener = Address::parse("127.0.0.1:40001"),
                 .variant = rdma::Provider::verbs_ex,
                 .subsystem_nqn = "nqn.2026-12.io.example:disks",
                 .host_nqn = "nqn.2026-12.io.example:host",
                 .timeout = timeout},
                ask};
    }

    std::vector<std::string> problems_;
};

TEST_F(Target, SharesNothingWithTheMachine) {
    const FileDescriptor inherited(fcntl(STDERR_FILENO, F_DUPFD, 77));
    setenv("NOTIFY_SOCKET", (folder_ / "notify").c_str(), 1);
    PrivateTarget target = start(R"(
        echo "$*"; echo "notify=$NOTIFY_SOCKET"; test -e /proc/$$/fd/77 && echo inherited
        trap 'exit 0' TERM; : >"$6"; while :; do sleep 0.01; done)");
    unsetenv("NOTIFY_SOCKET");
    EXPECT_EQ(target.await_ready(), "9.9");
    target.stop();
    const std::string at = folder_ / "target";
    EXPECT_THAT(target.logged_problems(), ElementsAre("--config " + at + "/config.json --state-dir " + at +
                                                          "/state --socket " + at + "/socket",
                                                      "notify="));

    const Json config = Json::parse(std::ifstream(at + "/config.json"));
    EXPECT_EQ(config.at("listeners").dump(), R"([{"address":"127.0.0.1","port":40001}])");
    EXPECT_EQ(config.at("rdma").at("provider"), "verbs_ex");
    ASSERT_EQ(config.at("subsystems").size(), 1U);
    const Json& subsystem = config.at("subsystems").at(0);
    EXPECT_EQ(subsystem.at("hosts").dump(), R"([{"nqn":"nqn.2026-12.io.example:host"}])");
    EXPECT_FALSE(subsystem.contains("allow_any_host"));
    for (const Json& disk : subsystem.at("namespaces")) EXPECT_EQ(disk.at("type"), "ram");
}

TEST_F(Target, ThatCannotStartLeavesItsLastComplaints) {
    PrivateTarget target = start("echo '12:00 info: starting'; seq 12; exit 78");
    EXPECT_THAT([&] { target.await_ready(); }, ThrowsMessage<Error>("the target did not start"));
    EXPECT_EQ(target.end(), "exited with status 78");
    EXPECT_THAT(target.logged_problems(), ElementsAre("3", "4", "5", "6", "7", "8", "9", "10", "11", "12"));
}

TEST_F(Target, ThatCannotListenSaysWhy) {
    problems_ = {"the port is in use"};
    PrivateTarget target = start(R"(: >"$6"; exec sleep 60)", 50ms);
    ASSERT_TRUE(eventually(usual_timeout, [this] { return fs::exists(folder_ / "target/socket"); }));
    EXPECT_THAT([&] { target.await_ready(); }, ThrowsMessage<Error>("the port is in use"));
    EXPECT_THAT([&] { target.stop(); }, ThrowsMessage<Error>("the target did not stop cleanly"));
    EXPECT_EQ(target.end(), "was killed by SIGTERM");
}

TEST_F(Target, IsFoundInABuildAndInAnInstallation) {
    const fs::path ours = folder_ / "bin/nvmeofctl";
    EXPECT_THAT([&] { find_daemon(ours); },
                ThrowsMessage<Error>(HasSubstr("install it together with nvmeofctl")));
    const fs::path installed = script("sbin/nvmeofd", "");
    EXPECT_EQ(find_daemon(ours), installed);
    const fs::path built = script("bin/nvmeofd", "");
    EXPECT_EQ(find_daemon(ours), built);
}

TEST(RandomNqn, IsAFreshUuid) {
    SystemRandom random;
    EXPECT_THAT(random_nqn(random),
                testing::MatchesRegex("nqn.2014-08.org.nvmexpress:uuid:[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-["
                                      "89ab][0-9a-f]{3}-[0-9a-f]{12}"));
    EXPECT_NE(random_nqn(random), random_nqn(random));
}

TEST(Ports, EachGetsItsBestAddress) {
    sim::Fabric fabric;
    fabric.add_device("a", sim::Profile::mlx5(), {"2001:db8::1", "192.0.2.1", "192.0.2.2"});
    fabric.add_device("b", sim::Profile::rxe(), {"2001:db8:1::1"});
    fabric.add_device("c", sim::Profile::iwarp(), {"fe80::1"});
    std::vector<Address> addresses;
    for (const char* text :
         {"fe80::1%lo", "203.0.113.1", "2001:db8::1", "2001:db8:1::1", "192.0.2.1", "192.0.2.2"}) {
        addresses.push_back(Address::parse(text));
    }
    std::vector<std::string> found;
    for (const Port& port : all_ports(addresses)) {
        found.push_back(port.device + " " + (port.address.empty() ? "none" : port.address.host()));
    }
    EXPECT_THAT(found, ElementsAre("a 192.0.2.1", "b 2001:db8:1::1", "c none"));

    const Port named = port_with(Address::parse("192.0.2.2"));
    EXPECT_EQ(named.driver.name, "mlx5");
    EXPECT_TRUE(named.active);
    EXPECT_THAT(named.link, StartsWith("RoCE"));
    EXPECT_NE(with_unused_port(named).port(), 0);
    EXPECT_THAT([] { port_with(Address::parse("203.0.113.1")); },
                ThrowsMessage<Error>(HasSubstr("203.0.113.1")));
    EXPECT_EQ(fabric.census(), sim::Census{});
}

TEST(TransferSizes, AreAllThereWithTheBoundariesFirst) {
    const TransferSizes sizes(512, MiB);
    const std::set<uint32_t> all(sizes.all.begin(), sizes.all.end());
    EXPECT_EQ(all.size(), 2048U);
    EXPECT_EQ(sizes.all.size(), 2048U);
    const std::vector<uint32_t> essential(sizes.all.begin(), sizes.all.begin() + sizes.essential);
    EXPECT_THAT(essential,
                testing::IsSupersetOf({512U, 4096U, 4608U, 65024U, 65536U, 66048U, 1048064U, 1048576U}));
    EXPECT_EQ(essential.size(), 50U);
}

TEST(Report, GrowsOnlyAtItsEndAndKeepsOthersTextHarmless) {
    Report report{.version = "1.2", .kernel = "Linux 6.1", .rdma_core = rdma::Version{44, 0}};
    std::string text = to_text(report);
    const auto expect_growth = [&] {
        const std::string before = std::exchange(text, to_text(report));
        EXPECT_THAT(text, StartsWith(before));
    };
    report.ports.push_back({.port = {.device = "mlx5_0",
                                     .number = 1,
                                     .link = "RoCE",
                                     .driver = {.name = "mlx5", .firmware = "22.1"},
                                     .address = Address::parse("192.0.2.1")}});
    expect_growth();
    std::vector<Trial>& trials = report.ports.back().trials;
    trials.push_back({rdma::Provider::verbs, {{"speed", true, "fast"}}, Speed{1000, 2us, 5us}});
    expect_growth();
    EXPECT_EQ(to_json(report).at("ok"), true);
    trials.push_back({rdma::Provider::mlx5_dv, {{"sizes", false, "bad\n\xff"}}, {}, {"\x1b[2J"}});
    expect_growth();

    EXPECT_THAT(text, StartsWith("nvmeofctl 1.2, Linux 6.1, rdma-core 44.0\n\nmlx5_0 port 1, 192.0.2.1: "
                                 "RoCE\n  driver mlx5, firmware 22.1\n"));
    EXPECT_THAT(text,
                HasSubstr("  FAILED  mlx5_dv     sizes        bad\\x0a\\xff\n          target: \\x1b[2J\n"));
    const Json json = Json::parse(to_json(report).dump());
    EXPECT_EQ(json.at("ok"), false);
    EXPECT_EQ(json.at("error"), "mlx5_0 port 1, mlx5_dv, sizes: bad\\x0a\\xff");
    EXPECT_EQ(json.at("ports").at(0).at("providers").at(0).dump(),
              R"({"provider":"verbs","checks":[{"check":"speed","result":"ok","detail":"fast"}],)"
              R"("iops":1000.0,"latency_us":{"p50":2.0,"p99":5.0},"gain":null,"target_log":[]})");
}

TEST(Report, RecommendsTheDirectPathOnlyOnceItHasPassed) {
    const std::string line = R"("rdma": {"provider": "mlx5_direct"})";
    Report report{.ports = {{}}};
    std::vector<Trial>& trials = report.ports[0].trials;
    trials.push_back({rdma::Provider::mlx5_dv, {{"speed", true}, {"stop", true}}, Speed{1000}});
    trials.push_back({rdma::Provider::mlx5_direct, {{"speed", true}}, Speed{1500}});
    const std::string before_stopping = to_text(report);
    EXPECT_THAT(before_stopping, testing::Not(HasSubstr(line)));

    trials.back().checks.push_back({"stop", false});
    EXPECT_THAT(to_text(report), testing::Not(HasSubstr(line)));

    trials.back().checks.back().passed = true;
    EXPECT_THAT(to_text(report), testing::AllOf(StartsWith(before_stopping), HasSubstr(line),
                                                HasSubstr("at 1.50 times the IOPS of mlx5_dv")));
    EXPECT_EQ(to_json(report).at("ports").at(0).at("providers").at(1).at("gain"), 1.5);

    trials.erase(trials.begin());
    EXPECT_THAT(to_text(report), testing::AllOf(HasSubstr("works on this port.\n"), HasSubstr(line)));
}

TEST(Report, GivesTheVersionOfADriverThatHasItsOwn) {
    Report report;
    report.ports.push_back({.port = {.driver = {.name = "mlx5", .firmware = "22.1"}}});
    EXPECT_EQ(to_json(report).at("ports").at(0).at("driver_version"), nullptr);
    report.ports[0].port.driver_version = "24.10-1.1.4";
    EXPECT_THAT(to_text(report), HasSubstr("driver mlx5 24.10-1.1.4, firmware 22.1\n"));
    EXPECT_EQ(to_json(report).at("ports").at(0).at("driver_version"), "24.10-1.1.4");
}

TEST(Selftest, RefusesBadOptionsBeforeItStartsAnything) {
    const auto refuses = [](const Options& options, const char* words) {
        std::ostringstream out;
        EXPECT_THAT([&] { run(options, {}, out); }, ThrowsMessage<Error>(StartsWith(words)));
        EXPECT_EQ(out.str(), "");
    };
    for (const char* address : {"nonsense", "0.0.0.0", "127.0.0.1:4420"})
        refuses({.addresses = {address}}, "--address: ");
    for (const char* provider : {"auto", "other"}) refuses({.providers = {provider}}, "--provider: ");
    refuses({.duration = 11min}, "--duration: ");
    refuses({.timeout = 11min}, "--timeout: ");
}

/// No nvmeofd lies beside this program.
TEST(Selftest, FailsWithTheVersionsAndACauseWhenItCannotBegin) {
    const sim::Fabric without_devices;
    std::ostringstream text, json;
    EXPECT_FALSE(run({}, {}, text));
    EXPECT_THAT(text.str(), StartsWith(std::string("nvmeofctl ") + build_version() + ", Linux "));
    EXPECT_THAT(text.str(), HasSubstr("\nFAILED: cannot find nvmeofd at "));
    EXPECT_FALSE(run({.json = true}, {}, json));
    EXPECT_EQ(Json::parse(json.str()).at("ok"), false);
    EXPECT_THAT(Json::parse(json.str()).at("error").get<std::string>(),
                StartsWith("cannot find nvmeofd at "));
}

}  // namespace
}  // namespace nvmeofd::selftest
