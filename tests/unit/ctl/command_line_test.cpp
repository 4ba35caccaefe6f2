#include "ctl/command_line.hpp"

#include "tests/unit/auth/keys.hpp"
#include "tests/unit/ctl/fixture.hpp"

namespace nvmeofd::ctl {
namespace {

std::vector<std::string> words_of(const std::string& line) {
    std::istringstream stream(line);
    return {std::istream_iterator<std::string>(stream), {}};
}

class CommandLine : public Nvmeofctl {
protected:
    void expect_request(const std::string& line, const std::string& members) {
        run_on(Json::object(), words_of(line));
        ASSERT_EQ(requests.size(), 1U) << line << ": " << err;
        nlohmann::json expected = nlohmann::json::parse("{" + members + "}");
        expected["command"] = words_of(line)[0];
        expected["version"] = 1;
        EXPECT_EQ(requests[0], expected) << line;
    }

    /// The first word of each indented line under a heading of --help.
    std::vector<std::string> listed(const std::vector<std::string>& arguments, const char* heading) {
        EXPECT_EQ(run_alone(arguments), exit_ok);
        std::istringstream lines(out.substr(out.find(heading)));
        std::vector<std::string> names;
        for (std::string line; std::getline(lines, line) && !line.empty();) {
            if (line.find_first_not_of(' ') == 2 && !line.starts_with("  -h"))
                names.push_back(words_of(line)[0]);
        }
        return names;
    }
};

TEST_F(CommandLine, BecomesTheDocumentedRequest) {
    expect_request("status", "");
    expect_request("config show --secrets", R"("secrets": true)");
    expect_request("reload --dry-run --force", R"("dry_run": true, "force": true)");
    expect_request("export /dev/vg0/db", R"("path": "/dev/vg0/db")");
    expect_request(
        "export --host a --host b /srv/a.img --size 1G --block-size 4096 --read-only --nsid 7 --subsystem s "
        "--allow-any-host --listen 192.0.2.1 --listen [2001:db8::1]:4421",
        R"("path": "/srv/a.img", "hosts": ["a", "b"], "size": 1073741824, "block_size": 4096, "read_only": true,
           "nsid": 7, "subsystem": "s", "allow_any_host": true,
           "listen": [{"address": "192.0.2.1", "port": 4420}, {"address": "2001:db8::1", "port": 4421}])");
    expect_request("unexport nqn.x 2 --force", R"("subsystem": "nqn.x", "nsid": 2, "force": true)");
    expect_request("allow testnqn h", R"("subsystem": "testnqn", "host": "h")");
    expect_request("allow nqn.a/b --any-host", R"("subsystem": "nqn.a/b", "any_host": true)");
    expect_request("deny /dev/vg0/db h", R"("path": "/dev/vg0/db", "host": "h")");
    expect_request("disable /dev/vg0/db", R"("path": "/dev/vg0/db")");
    expect_request("adopt testnqn 1 --keep-identity",
                   R"("subsystem": "testnqn", "nsid": 1, "identity": "keep")");
    expect_request("adopt /a --new-identity", R"("path": "/a", "identity": "new")");
    expect_request("drain fabric-a --force", R"("listener": "fabric-a", "force": true)");
    expect_request("deny h --all --dry-run", R"("host": "h", "all": true, "dry_run": true)");
    expect_request("adopt --all --force", R"("all": true, "force": true)");
    expect_request("unlisten a", R"("listener": "a")");
    expect_request("export /a --host h --only-host", R"("path": "/a", "hosts": ["h"], "only_hosts": true)");
    expect_request(
        "set disk nqn.x 2 --clear qos model=a=b --force hosts=[]",
        R"("kind": "disk", "subsystem": "nqn.x", "nsid": 2, "force": true, "settings": [{"key": "model", "value": "a=b"},
                      {"key": "hosts", "value": "[]"}, {"key": "qos", "value": null}])");
    expect_request(
        "set host nqn.x a=b tls_key=@" + put("key", test::tls_key),
        R"("kind": "host", "subsystem": "nqn.x", "host": "a=b", "settings": [{"key": "tls_key", "value": ")" +
            test::tls_key + "\"}]");
    expect_request(
        "set listener [::1]:4420 name=a",
        R"("kind": "listener", "listener": "[::1]:4420", "settings": [{"key": "name", "value": "a"}])");
    expect_request("disconnect h", R"("host": "h")");
    expect_request("disconnect --subsystem s --controller 0x10", R"("subsystem": "s", "controller_id": 16)");
}

TEST_F(CommandLine, ReadsKeysFromFiles) {
    expect_request("allow nqn.x h --dhchap-key-file " + put("key", "\xef\xbb\xbf" + test::plain_key),
                   R"("subsystem": "nqn.x", "host": "h", "dhchap_key": ")" + test::plain_key + '"');
    EXPECT_EQ(run_alone({"allow", "nqn.x", "h", "--dhchap-key-file", put("empty", "")}), exit_failed);
    EXPECT_THAT(err, HasSubstr("it is empty; make a key"));
    const std::string two = put("two", test::plain_key + '\n' + test::sha384_key);
    EXPECT_EQ(run_alone({"allow", "nqn.x", "h", "--dhchap-ctrl-key-file", two}), exit_failed);
    EXPECT_THAT(err, HasSubstr("--dhchap-ctrl-key-file: \"" + two));
}

TEST_F(CommandLine, MakesAPathAbsoluteAndKeepsItsLastLink) {
    put("disks/real", "");
    std::filesystem::create_symlink("real", folder / "disks/link");
    expect_request("export " + std::filesystem::relative(folder).string() + "/disks/../disks/link",
                   R"("path": ")" + (folder / "disks/link").string() + '"');
}

TEST_F(CommandLine, MistakesNeverReachTheDaemon) {
    for (const char* line : {"",
                             "stauts",
                             "status --force",
                             "config",
                             "config edit",
                             "export",
                             "export /a --size big",
                             "export /a --nsid 0",
                             "export /a --nsid -1",
                             "export /a --block-size 1024",
                             "export /a --listen nowhere",
                             "export /\xff",
                             "unexport nqn.x",
                             "unexport nqn.x 1x",
                             "allow nqn.x",
                             "allow nqn.x h --any-host",
                             "adopt /a",
                             "adopt /a --keep-identity --new-identity",
                             "adopt --all --new-identity",
                             "enable",
                             "enable /a --all",
                             "deny --all",
                             "deny nqn.x h --all",
                             "export /a --only-host",
                             "set /a read_only=true",
                             "set disk /a",
                             "set disk /a hosts=",
                             "set disk /a read_only",
                             "set host nqn.x qos.iops=1",
                             "backup /a --config /b",
                             "disconnect",
                             "disconnect h --controller 1",
                             "top --interval 0",
                             "top --interval nan",
                             "probe",
                             "probe a --tos 256",
                             "perf a --depth 0",
                             "import --map x",
                             "status health"}) {
        EXPECT_EQ(run_alone(words_of(line)), exit_usage) << line;
        EXPECT_NE(err, "") << line;
    }
}

TEST_F(CommandLine, FillsInTheOptionsOfPerf) {
    std::ostringstream ignored;
    const auto parsed = parse_command_line(words_of("--json perf 192.0.2.1 --pattern mixed --size 128K "
                                                    "--depth 8 --duration 1.5 --tos 106 --no-progress"),
                                           {ignored, ignored});
    const tools::PerfOptions& perf = std::get<Invocation>(parsed).perf;
    EXPECT_EQ(perf.target.address, "192.0.2.1");
    EXPECT_EQ(perf.target.tos, 106);
    EXPECT_EQ(perf.pattern, "mixed");
    EXPECT_EQ(perf.io_bytes, 131072U);
    EXPECT_EQ(perf.depth, 8U);
    EXPECT_EQ(perf.duration.count(), 1500);
    EXPECT_TRUE(perf.target.json);
    EXPECT_FALSE(perf.progress || perf.allow_writes);
}

TEST_F(CommandLine, EveryCommandAndOptionIsInTheManual) {
    std::string man_page = source_file("docs/man/nvmeofctl.8");
    std::erase(man_page, '\\');
    const std::string manual =
        source_file("docs/nvmeofctl.md") + source_file("docs/initiator.md") + source_file("docs/selftest.md");
    const std::vector<std::string> commands = listed({"--help"}, "Subcommands:");
    EXPECT_THAT(commands, testing::Contains("undrain"));
    for (const std::string& command : commands) {
        EXPECT_NE(man_page.find(".B " + command), std::string::npos) << command;
        EXPECT_NE(manual.find("`" + command), std::string::npos) << command;
        for (const std::string& option : listed({command, "--help"}, "Options:")) {
            EXPECT_NE(man_page.find(option), std::string::npos) << command << ' ' << option;
            EXPECT_NE(manual.find(option), std::string::npos) << command << ' ' << option;
        }
    }
}

}  // namespace
}  // namespace nvmeofd::ctl
