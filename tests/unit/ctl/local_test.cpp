#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>

#include "config/load.hpp"
#include "core/storage/open.hpp"
#include "ctl/doctor/flow_control.hpp"
#include "ctl/doctor/machine.hpp"
#include "ctl/doctor/subprocess.hpp"
#include "tests/unit/ctl/fixture.hpp"

namespace nvmeofd::ctl {
namespace {

using std::chrono::seconds;
using testing::ThrowsMessage;

TEST_F(Nvmeofctl, ImportPrintsOnlyTheConfigurationOnStandardOutput) {
    const std::string disk = put("disk.img", std::string(8191, 'x'));
    const std::string saved = put("nvmet.json", R"({"hosts": [], "ports": [
        {"portid": 1, "addr": {"trtype": "rdma", "adrfam": "ipv4", "traddr": "192.0.2.1", "trsvcid": "4420"},
         "subsystems": ["testnqn"]},
        {"portid": 2, "addr": {"trtype": "loop", "adrfam": "ipv4", "traddr": "192.0.2.1", "trsvcid": "4420"},
         "subsystems": ["testnqn"]}],
      "subsystems": [{"nqn": "testnqn", "attr": {"allow_any_host": "1"}, "allowed_hosts": [],
        "namespaces": [{"nsid": 1, "enable": 1, "device": {"path": ")" +
                                                    disk + R"("}}]}]})");
    ASSERT_EQ(run_alone({"import", saved}), exit_ok) << err;
    const config::Loaded loaded = config::parse({"imported", out});
    ASSERT_TRUE(loaded.ok()) << loaded.error_text();
    EXPECT_EQ(loaded.config.subsystems.at(0).namespaces.at(0).path, disk);
    EXPECT_THAT(err, ContainsRegex("left out: [^\n]*ports\\[1\\]"));

    EXPECT_EQ(run_alone({"import", put("bad.json", "{")}), exit_failed);
    EXPECT_EQ(out, "");
}

TEST_F(Nvmeofctl, DoctorWorksWithoutADaemon) {
    const std::string file = put("config.json", R"({"subsystems": [{"nqn": "nqn.2026-12.io.example:a",
        "namespaces": [{"nsid": 1, "type": "file", "path": "/absent/a.img"}]}]})");
    EXPECT_EQ(run_alone({"doctor", "--config", file}), exit_failed);
    EXPECT_THAT(out, ContainsRegex("note +daemon +nvmeofd is not running\n +-> "));
    EXPECT_THAT(out, ContainsRegex("error +disk +[^\n]*/absent/a.img"));
    run_alone({"doctor", "--config", file, "--json"});
    EXPECT_GE(Json::parse(out)["errors"], 1);
}

TEST_F(InFolder, TheLocalMachineTriesADiskAndLetsGoOfIt) {
    const config::Namespace disk{.type = config::NamespaceType::file,
                                 .path = put("a.img", std::string(8191, 'x'))};
    EXPECT_EQ(doctor::local_machine()->disk_problem(disk), std::nullopt);
    const storage::OpenedDisk held = storage::open_file(disk.path);
    EXPECT_THAT(doctor::local_machine()->disk_problem(disk).value_or(""), HasSubstr("a.img"));
}

TEST_F(InFolder, TheShippedConfigurationExportsNothing) {
    const config::Loaded loaded = config::parse({"shipped", source_file("systemd/config.json")});
    EXPECT_TRUE(loaded.ok()) << loaded.error_text();
    EXPECT_TRUE(loaded.warnings.empty());
    EXPECT_EQ(loaded.config, config::Config{});
}

TEST(Timeout, PassesOnResultsAndErrorsAndGivesUp) {
    EXPECT_EQ(doctor::with_timeout("it", seconds(60), [] { return std::string(100000, 'x'); }).size(),
              100000U);
    const auto throws = []() -> std::string { throw Error("broken"); };
    EXPECT_THAT([&] { doctor::with_timeout("it", seconds(60), throws); }, ThrowsMessage<Error>("broken"));
    const auto hangs = [] { return std::to_string(sleep(60)); };
    EXPECT_THAT([&] { doctor::with_timeout("it", seconds(0), hangs); },
                ThrowsMessage<Error>(HasSubstr("did not answer")));
}

TEST(ShellWord, QuotesOnlyWhatNeedsIt) {
    EXPECT_EQ(doctor::shell_word("nqn.2026-12.io.example:a"), "nqn.2026-12.io.example:a");
    EXPECT_EQ(doctor::shell_word(""), "''");
    EXPECT_EQ(doctor::shell_word("$(a) \\b"), R"('$(a) \b')");
    EXPECT_EQ(doctor::shell_word("a\n'\\"), R"($'a\x0a\'\\')");
}

TEST(FlowControl, IsFoundAmongTheAttributesOfAReply) {
    struct {
        nlmsghdr header{.nlmsg_type = RTM_GETDCB};
        dcbmsg message{};
        nlattr name{sizeof(nlattr) + 5, DCB_ATTR_IFNAME};
        char padded_name[8] = "eth0";
        nlattr ieee{2 * sizeof(nlattr) + sizeof(ieee_pfc), DCB_ATTR_IEEE};
        nlattr pfc_header{sizeof(nlattr) + sizeof(ieee_pfc), DCB_ATTR_IEEE_PFC};
        ieee_pfc pfc{.pfc_cap = 8, .pfc_en = 0x08};
    } reply;
    const auto bytes = std::as_bytes(std::span(&reply, 1));
    EXPECT_EQ(doctor::parse_flow_control(bytes), 0x08);
    for (size_t length = 0; length < bytes.size(); ++length) {
        EXPECT_EQ(doctor::parse_flow_control(bytes.first(length)), std::nullopt);
    }
    EXPECT_EQ(doctor::query_flow_control("lo"), std::nullopt);
}

}  // namespace
}  // namespace nvmeofd::ctl
