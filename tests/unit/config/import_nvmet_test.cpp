#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

Imported import_nvmetcli(std::string_view part = "", std::string_view replacement = "",
                         const ImportOptions& options = without_disks()) {
    return import_json({"f", replaced(sample("nvmetcli.json").text, part, replacement)}, options);
}

TEST(ImportNvmet, AHostSeesWhatItSaw) {
    const Imported imported = import_nvmetcli();
    ASSERT_EQ(imported.error_text(), "");
    expect_host_sees(imported.config, "nvmetcli.seen.txt");
    EXPECT_EQ(imported.config.listeners.size(), 3U);
    const Subsystem& scratch = imported.config.subsystems.at(0);
    EXPECT_EQ(scratch.listeners, (std::vector<std::string>{"tcp://192.0.2.1:4421", "192.0.2.1:4420"}));
    const Listener& tcp = *imported.config.find_listener("tcp://192.0.2.1:4421");
    EXPECT_EQ(tcp.discovery_port, 0);
    EXPECT_FALSE(tcp.offers("nqn.2026-12.io.example:later"));
    EXPECT_EQ(scratch.namespaces.at(0).size, std::nullopt);  // a missing file must not be created
    EXPECT_FALSE(imported.config.subsystems.at(1).admits("nqn.2026-12.io.example:host2"));
    for (const char* const part : {"/dev/vg0/old", "inline_data_size", "firmware"}) {
        EXPECT_TRUE(mentions(imported.left_out, part));
    }
}

TEST(ImportNvmet, ATcpPortHasTlsOnlyWithTsas) {
    for (const auto& [address, tls] :
         std::map<std::string, Tls>{{R"("treq": "required")", Tls::off},
                                    {R"("tsas": "tls1.3")", Tls::optional},
                                    {R"("tsas": "tls1.3", "treq": "required")", Tls::required}}) {
        const std::string text = R"({"subsystems": [{"nqn": "a"}], "ports": [{"subsystems": ["a"], "addr": {
            "trtype": "tcp", "traddr": "192.0.2.1", )" +
                                 address + "}}]}";
        EXPECT_EQ(import_json({"f", text}, without_disks()).config.listeners.at(0).tls, tls) << address;
    }
}

TEST(ImportNvmet, AFileHasItsFilesystemsBlocksUpTo4096) {
    const auto on_filesystem = [](uint32_t block) {
        return import_nvmetcli("", "", {.inspect = [block](const std::string&) {
                                   return std::optional(DiskInfo{NamespaceType::file, block});
                               }});
    };
    EXPECT_EQ(on_filesystem(512).config.subsystems.at(0).namespaces.at(0).block_size, 512U);
    EXPECT_EQ(on_filesystem(65536).config.subsystems.at(0).namespaces.at(0).block_size, 4096U);
    EXPECT_TRUE(mentions(on_filesystem(1024).errors, "1024-byte blocks"));

    const ScratchFolder folder;
    EXPECT_GE(inspect_disk(folder.write("disk", "")).value_or(DiskInfo{}).block_size, 512U);
    EXPECT_FALSE(inspect_disk(folder.path()));
}

TEST(ImportNvmet, KeepsKeysOrFails) {
    const Imported imported = import_nvmetcli(R"("key": "")", R"("key": ")" + test::plain_key + '"');
    EXPECT_EQ(imported.config.subsystems.at(1).hosts.at(0).dhchap_key,
              KeySource(auth::Key::parse(test::plain_key)));
    EXPECT_FALSE(import_nvmetcli(R"("key": "")", R"("key": "DHHC-1:00:AAEC:")").ok());
    EXPECT_FALSE(import_nvmetcli(R"("key": "")", R"("secret": "x")").ok());
}

TEST(ImportNvmet, TakesOldAndHandWrittenFiles) {
    const Imported imported = import_json({"f", R"({
        "hosts": [{"nqn": "unused"}, {"nqn": "hostnqn"}],
        "ports": [
            {"portid": 0, "addr": {"trtype": "loop", "adrfam": "", "traddr": "", "trsvcid": ""}, "subsystems": ["b"]},
            {"portid": 1, "addr": {"trtype": "rdma", "traddr": "::", "trsvcid": 4421}, "subsystems": ["a"],
             "param": {"inline_data_size": "-1"}, "ana_groups": [{"grpid": 1, "ana": {"state": "non-optimized"}}],
             "referrals": [{"enable": 1, "addr": {"trtype": "rdma", "traddr": "192.0.2.9", "trsvcid": "4420"}},
                           {"enable": "0", "addr": {"trtype": "rdma", "traddr": "192.0.2.8"}}]}],
        "subsystems": [
            {"nqn": "a", "attr": {"allow_any_host": "0"}, "allowed_hosts": ["hostnqn"], "namespaces": [
                {"nsid": "1", "enable": "1", "ana_grpid": 2, "device": {"path": "/dev/sdb"}},
                {"nsid": 2, "enable": 1, "device": {"path": "/dev/sdc"}},
                {"nsid": 3, "enable": "0", "device": {"path": "/dev/sdd"}}]},
            {"nqn": "b", "attr": {"allow_any_host": 1}}]})"},
                                          without_disks());
    EXPECT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config, valid(R"({
        "listeners": [{"address": "::", "port": 4421, "discovery": "listener", "ana": {"1": "non-optimized", "2": "inaccessible"}}],
        "referrals": [{"address": "192.0.2.9"}],
        "subsystems": [
            {"nqn": "a", "model": "Linux", "hosts": [{"nqn": "hostnqn"}], "namespaces": [
                {"nsid": 1, "type": "block", "path": "/dev/sdb", "ana_group": 2},
                {"nsid": 2, "type": "block", "path": "/dev/sdc"}]},
            {"nqn": "b", "model": "Linux", "allow_any_host": true, "listeners": []}]})"));
    EXPECT_TRUE(mentions(imported.left_out, "hosts[0]: no subsystem admits"));
    EXPECT_TRUE(mentions(imported.left_out, "\"b\" was on no RDMA or TCP listener"));
    EXPECT_TRUE(mentions(imported.warnings, "no keys are recorded"));
    EXPECT_TRUE(mentions(imported.warnings, "no UUID is recorded"));
}

TEST(ImportNvmet, TakesWhatOtherKernelsSave) {
    const Imported imported = import_json({"f", R"json({
        "hosts": [{"nqn": "h", "dhchap": {"hash": "none", "dhgroup": "none", "key": ")json" +
                                                    test::plain_key + R"json("}}],
        "subsystems": [{"nqn": "a", "attr": {"cntlid_max": "65535", "serial": "123456789abcdef"}, "allowed_hosts": ["h"],
            "passthru": [{"device": {"path": "(null)"}, "enable": 0}],
            "namespaces": [{"nsid": 1, "enable": 1, "ana": {}, "ana_grpid": 0, "device": {"path": "/dev/sdb"}}]}]})json"},
                                          without_disks());
    ASSERT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config.subsystems.at(0).controller_ids, ControllerIds{});
    EXPECT_EQ(imported.config.subsystems[0].namespaces.at(0).ana_group, 1U);
    EXPECT_FALSE(mentions(imported.left_out, "passthrough"));
    EXPECT_TRUE(mentions(imported.warnings, "showed hosts \"efcdab8967452301\""));
    EXPECT_FALSE(mentions(import_nvmetcli().warnings, "showed hosts"));
}

TEST(ImportNvmet, ReadsConfigfs) {
    const ScratchFolder tree;
    const std::map<std::string, std::string> files{
        {"discovery_nqn", std::string(spec::discovery_nqn)},
        {"hosts/h/dhchap_key", test::plain_key},
        {"hosts/h/dhchap_ctrl_key", test::sha384_key},
        {"hosts/h/dhchap_hash", "hmac(sha512)"},
        {"hosts/h/dhchap_dhgroup", "ffdhe4096"},
        {"subsystems/s/attr_allow_any_host", "0"},
        {"subsystems/s/attr_serial", "abc"},
        {"subsystems/s/attr_cntlid_max", "99"},
        {"subsystems/s/passthru/device_path", ""},
        {"subsystems/s/namespaces/7/enable", "1"},
        {"subsystems/s/namespaces/7/device_path", "/srv/a"},
        {"subsystems/s/namespaces/7/device_uuid", "7bc03a09-e58c-41af-a421-710ab3f5242e"},
        {"subsystems/s/namespaces/7/device_nguid", "00000000-0000-0000-0000-000000000000"},
        {"subsystems/s/namespaces/7/ana_grpid", "2"},
        {"subsystems/s/namespaces/7/buffered_io", "0"},
        {"subsystems/s/namespaces/8/enable", "0"},
        {"subsystems/s/namespaces/8/device_path", "(null)"},
        {"ports/1/addr_trtype", "rdma"},
        {"ports/1/addr_traddr", "192.0.2.1"},
        {"ports/1/addr_trsvcid", "4420"},
        {"ports/1/ana_groups/2/ana_state", "non-optimized"}};
    for (const auto& [name, text] : files) tree.write(name, text + "\n");
    const auto link = [&](const std::string& folder, const std::string& target) {
        std::filesystem::create_directory(tree.path() / folder);
        std::filesystem::create_directory_symlink("../../../" + target, tree.path() / folder / "any-name");
    };
    link("subsystems/s/allowed_hosts", "hosts/h");
    link("ports/1/subsystems", "subsystems/s");

    const Imported imported = import_configfs(tree.path(), without_disks());
    EXPECT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config,
              valid(R"({
        "listeners": [{"address": "192.0.2.1", "discovery": "listener", "ana": {"2": "non-optimized"}}],
        "subsystems": [{"nqn": "s", "serial": "abc", "model": "Linux", "controller_ids": {"max": 99},
            "namespaces": [{"nsid": 7, "type": "file", "path": "/srv/a", "block_size": 4096, "ana_group": 2,
                            "uuid": "7bc03a09-e58c-41af-a421-710ab3f5242e"}],
            "hosts": [{"nqn": "h", "dhchap_hash": "sha512", "dhchap_group": "ffdhe4096", "dhchap_key": ")" +
                    test::plain_key + R"(", "dhchap_ctrl_key": ")" + test::sha384_key + "\"}]}]}"));
    EXPECT_TRUE(mentions(imported.left_out, "subsystems[s].namespaces[8]"));
    EXPECT_TRUE(mentions(import_configfs(tree.path() / "hosts").errors, "is nvmet loaded"));
}

TEST(Import, RefusesOtherFiles) {
    EXPECT_TRUE(mentions(import_json(sample("format-1.json")).errors, "expected a file written by"));
    EXPECT_TRUE(mentions(import_json({"f", "{"}).errors, "f: line 1"));
}

TEST(Import, SaysThatAFileIsNotJson) {
    for (const char* const text : {"hosts:\n  - nqn: a\n", "---\nports: []\n", "# saved\nports: []\n", ""}) {
        const Imported imported = import_json({"f", text});
        EXPECT_TRUE(mentions(imported.errors, "f: it is not JSON"));
        EXPECT_TRUE(mentions(imported.errors, "`nvmeofctl import` without a file reads the running kernel"));
    }
}

}  // namespace
}  // namespace nvmeofd::config
