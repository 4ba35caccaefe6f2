#include "tests/unit/config/support.hpp"

namespace nvmeofd::config {
namespace {

using Calls = std::vector<std::pair<std::string, std::string>>;

const std::string rdma_address =
    R"("listen_address": {"trtype": "rdma", "adrfam": "IPV6", "traddr": "[2001:db8::1]"})";

/// Imports `calls` after those that make subsystem "s" and bdev "d". The nvmf_ ones get "s" as their NQN.
Imported import_calls(const Calls& calls, const ImportOptions& options = without_disks()) {
    std::string text =
        R"({"subsystems": [{"subsystem": "vhost", "config": null}, {"subsystem": "x", "config": [
        {"method": "bdev_wait_for_examine"}, // a comment
        {"method": "bdev_aio_create", "params": {"name": "d", "filename": "/dev/sdb", "readonly": true,
                                                 "uuid": "15eff467-a609-4926-b099-d7b51a13186d"}},
        {"method": "nvmf_create_subsystem", "params": {"nqn": "s"}})";
    for (const auto& [method, parameters] : calls) {
        text += fmt::format(R"(, {{"method": "{}", "params": {{{}{}}}}})", method,
                            method.starts_with("nvmf_") ? R"("nqn": "s", )" : "", parameters);
    }
    return import_json({"f", text + "]}]}"}, options);
}

TEST(ImportSpdk, AHostSeesWhatItSaw) {
    const Imported imported = import_json(sample("spdk.json"), without_disks());
    ASSERT_EQ(imported.error_text(), "");
    expect_host_sees(imported.config, "spdk.seen.txt");
    EXPECT_EQ(imported.config.listeners.at(0).name, "192.0.2.1:4420");
    EXPECT_FALSE(imported.config.subsystems.at(0).allow_any_host);
    EXPECT_EQ(imported.config.subsystems[0].namespaces.at(2).size, 16 * MiB);
    for (const char* const part :
         {"sock_set_default_impl", "nvmf_create_transport", "contents of this RAM disk"}) {
        EXPECT_TRUE(mentions(imported.left_out, part));
    }
}

TEST(ImportSpdk, KeepsDefaultsMaskingKeysAndLimits) {
    const Imported imported = import_calls(
        {{"keyring_file_add_key", R"("name": "k", "path": "/etc/k")"},
         {"bdev_set_qos_limit", R"("name": "d", "rw_ios_per_sec": 2000, "rw_mbytes_per_sec": 10)"},
         {"nvmf_set_config", R"("dhchap_digests": ["sha256", "sha384"], "dhchap_dhgroups": ["ffdhe3072"])"},
         {"nvmf_subsystem_add_host", R"("host": "h", "dhchap_key": "k")"},
         {"nvmf_subsystem_add_ns",
          R"("namespace": {"bdev_name": "d", "no_auto_visible": true, "anagrpid": 5})"},
         {"nvmf_ns_add_host", R"("nsid": 1, "host": "h")"},
         {"nvmf_subsystem_add_listener", rdma_address},
         {"nvmf_subsystem_listener_set_ana_state", rdma_address + R"(, "ana_state": "non_optimized")"}});
    EXPECT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config, valid(R"({
        "listeners": [{"address": "2001:db8::1", "ana": {"5": "non-optimized"}}],
        "subsystems": [{"nqn": "s", "serial": "00000000000000000000", "model": "SPDK bdev Controller",
            "hosts": [{"nqn": "h", "dhchap_key": {"file": "/etc/k"}, "dhchap_hash": "sha384",
                       "dhchap_group": "ffdhe3072"}],
            "namespaces": [{"nsid": 1, "type": "block", "path": "/dev/sdb", "read_only": true, "ana_group": 5,
                "uuid": "15eff467a6094926b099d7b51a13186d", "nguid": "15eff467a6094926b099d7b51a13186d",
                "hosts": [{"nqn": "h"}], "qos": {"iops": 2000, "bandwidth": "10MiB"}}]}]})"));
}

TEST(ImportSpdk, ABdevWithoutAPathNeedsAMapping) {
    const Calls calls{
        {"bdev_nvme_attach_controller", R"("name": "Nvme0", "trtype": "PCIe", "traddr": "0000:01:00.0")"},
        {"nvmf_subsystem_add_ns", R"("namespace": {"nsid": 4, "bdev_name": "Nvme0n1"})"}};
    EXPECT_TRUE(mentions(import_calls(calls).errors, "bdev \"Nvme0n1\" is not created by name"));
    ImportOptions options = without_disks();
    options.bdev_paths = {{"Nvme0n1", "/dev/nvme0n1"}, {"typo", "/dev/sdz"}};
    const Imported imported = import_calls(calls, options);
    EXPECT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config.subsystems.at(0).namespaces.at(0).path, "/dev/nvme0n1");
    EXPECT_TRUE(mentions(imported.warnings, "\"typo\""));
    options.bdev_paths["Nvme0n1"] = "nvme0n1";
    EXPECT_TRUE(mentions(import_calls(calls, options).errors, "absolute"));
}

const Calls::value_type namespace_on_ceph{"nvmf_subsystem_add_ns", R"("namespace": {"bdev_name": "Ceph0"})"};
const std::string ceph_image =
    R"("name": "Ceph0", "pool_name": "volumes", "rbd_name": "db", "block_size": 512)";

TEST(ImportSpdk, AnRbdBdevBecomesAnRbdNamespace) {
    const Imported imported =
        import_calls({{"bdev_rbd_create", ceph_image + R"(, "user_id": "gateway")"}, namespace_on_ceph});
    ASSERT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config.subsystems.at(0).namespaces.at(0),
              (Namespace{.nsid = 1,
                         .type = NamespaceType::rbd,
                         .image = {.pool = "volumes", .name = "db", .user = "gateway"},
                         .block_size = 512}));
    EXPECT_TRUE(mentions(imported.warnings, "read-only"));
    EXPECT_FALSE(mentions(imported.left_out, "pool_name"));
}

TEST(ImportSpdk, AnRbdBdevTakesItsRegisteredCluster) {
    const Calls::value_type bdev{
        "bdev_rbd_create", ceph_image + R"(, "cluster_name": "c", "namespace_name": "n", "read_only": true)"};
    const Imported imported =
        import_calls({{"bdev_rbd_register_cluster",
                       R"("name": "c", "user_id": "u", "config_file": "/etc/c.conf", "key_file": "/etc/k")"},
                      bdev,
                      namespace_on_ceph});
    ASSERT_EQ(imported.error_text(), "");
    const Namespace& space = imported.config.subsystems.at(0).namespaces.at(0);
    EXPECT_EQ(space.image, (Image{"volumes", "n", "db", "", "u", "/etc/c.conf"}));
    EXPECT_TRUE(space.read_only);
    EXPECT_TRUE(mentions(imported.left_out, "key_file"));
    EXPECT_TRUE(mentions(import_calls({bdev, namespace_on_ceph}).errors, "no bdev_rbd_register_cluster"));
}

TEST(ImportSpdk, FailsRatherThanServeAnotherClustersImage) {
    const Imported imported = import_calls(
        {{"bdev_rbd_create", ceph_image + R"(, "config": {"mon_host": "192.0.2.7", "key": "AQBsecret"})"},
         namespace_on_ceph});
    EXPECT_TRUE(mentions(imported.errors, "may name another cluster"));
    EXPECT_FALSE(mentions(imported.errors, "AQB"));
}

TEST(ImportSpdk, FollowsABdevThatOnlyPassesOn) {
    const Imported imported = import_calls({{"bdev_passthru_create", R"("name": "p", "base_bdev_name": "d")"},
                                            {"bdev_delay_create", R"("name": "q", "base_bdev_name": "p")"},
                                            {"nvmf_subsystem_add_ns", R"("namespace": {"bdev_name": "q"})"}});
    ASSERT_EQ(imported.error_text(), "");
    const Namespace& space = imported.config.subsystems.at(0).namespaces.at(0);
    EXPECT_EQ(space.path, "/dev/sdb");
    EXPECT_TRUE(space.read_only);
    EXPECT_EQ(space.uuid, std::nullopt);  // such a bdev does not show its base's
    EXPECT_FALSE(import_calls({{"bdev_passthru_create", R"("name": "p", "base_bdev_name": "p")"},
                               {"nvmf_subsystem_add_ns", R"("namespace": {"bdev_name": "p"})"}})
                     .ok());
}

TEST(ImportSpdk, KnowsTheCallsNamesBefore1910) {
    const Imported imported = import_json({"f", R"([
        {"method": "construct_aio_bdev", "params": {"name": "d", "filename": "/dev/sdb"}},
        {"method": "set_bdev_qos_limit", "params": {"name": "d", "rw_ios_per_sec": 2000}},
        {"method": "nvmf_subsystem_create", "params": {"nqn": "s"}},
        {"method": "nvmf_subsystem_add_ns", "params": {"nqn": "s", "namespace": {"bdev_name": "d"}}}])"},
                                          without_disks());
    ASSERT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config.subsystems.at(0).namespaces.at(0),
              (Namespace{.nsid = 1, .path = "/dev/sdb", .qos = {2000}}));
}

TEST(ImportSpdk, KeepsADiscoveryFilterAndNoReferralToASubsystem) {
    const Imported imported =
        import_calls({{"nvmf_set_config", R"("discovery_filter": "transport,address")"},
                      {"nvmf_subsystem_add_listener", rdma_address},
                      {"nvmf_discovery_add_referral",
                       R"("subnqn": "other", "address": {"trtype": "rdma", "traddr": "192.0.2.9"})"}});
    ASSERT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config.listeners.at(0).discovery, DiscoveryScope::listener);
    EXPECT_TRUE(imported.config.referrals.empty());
}

TEST(ImportSpdk, KeepsTcpListenersAndTlsKeys) {
    const Imported imported = import_calls(
        {{"keyring_file_add_key", R"("name": "k", "path": "/etc/k")"},
         {"nvmf_subsystem_add_host", R"("host": "h", "psk": "k")"},
         {"nvmf_subsystem_add_listener",
          R"("listen_address": {"trtype": "TCP", "traddr": "192.0.2.1"}, "secure_channel": true)"}});
    EXPECT_EQ(imported.error_text(), "");
    const Config expected = valid(R"({
        "listeners": [{"transport": "tcp", "address": "192.0.2.1", "tls": "required", "discovery_port": 0,
                       "subsystems": []}],
        "subsystems": [{"nqn": "s", "serial": "00000000000000000000", "model": "SPDK bdev Controller",
            "listeners": ["tcp://192.0.2.1:4420"], "hosts": [{"nqn": "h", "tls_key": {"file": "/etc/k"}}]}]})");
    EXPECT_EQ(serialize(imported.config, Secrets::reveal), serialize(expected, Secrets::reveal));
}

TEST(ImportSpdk, ASubsystemOnAnotherTransportIsServedNowhere) {
    const Imported imported = import_calls(
        {{"nvmf_subsystem_add_listener", R"("listen_address": {"trtype": "VFIOUSER", "traddr": "/run/a"})"}});
    EXPECT_EQ(imported.error_text(), "");
    EXPECT_EQ(imported.config.subsystems.at(0).listeners, std::vector<std::string>{});
}

TEST(ImportSpdk, FailsRatherThanWidenAccess) {
    for (const auto& call :
         Calls{{"nvmf_subsystem_add_host", R"("host": "h", "dhchap_key": "in-kernel-keyring")"},
               {"nvmf_subsystem_add_host", R"("host": "h", "newer_secret": "k")"},
               {"nvmf_subsystem_remove_host", R"("host": "h")"},
               {"nvmf_subsystem_add_listener", rdma_address + R"(, "secure_channel": true)"}}) {
        EXPECT_FALSE(import_calls({call}).ok()) << call.second;
    }
}

TEST(ImportSpdk, FailsWhileAReservationIsHeld) {
    const ScratchFolder folder;
    const auto with_state = [&](const std::string& state) {
        const std::string file = folder.write("ptpl", state);
        return import_calls(
            {{"nvmf_subsystem_add_ns", R"("namespace": {"bdev_name": "d", "ptpl_file": ")" + file + "\"}"}},
            {});
    };
    EXPECT_TRUE(mentions(with_state(R"({"ptpl": true, "rtype": 1})").errors, "holds a reservation"));
    EXPECT_FALSE(with_state("{").ok());
    EXPECT_TRUE(with_state(R"({"ptpl": true, "rtype": 0})").ok());
    EXPECT_TRUE(mentions(with_state("").left_out, "register again"));
}

}  // namespace
}  // namespace nvmeofd::config
