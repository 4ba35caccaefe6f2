#include "daemon/doctor/doctor.hpp"

#include "daemon/doctor/inventory.hpp"
#include "tests/unit/ctl/fixture.hpp"

namespace nvmeofd::ctl {
namespace {

using doctor::Level;

/// A two-socket server with one RoCE NIC and one disk, on which nothing is wrong until a test breaks it.
class Doctor : public InFolder, public doctor::Machine {
protected:
    Doctor() {
        put(nic + "node_type", "1: CA");
        put(nic + "device/vendor", "0x15b3");
        put(nic + "device/numa_node", "1");
        put(nic + "device/net/eth0/dev_port", "0");
        put(port + "state", "4: ACTIVE");
        put(port + "rate", "100 Gb/sec (4X EDR)");
        put(port + "link_layer", "Ethernet");
        put(port + "gids/0", "0000:0000:0000:0000:0000:ffff:c000:0201");
        put(port + "gid_attrs/types/0", "RoCE v2");
        put(port + "gid_attrs/ndevs/0", "eth0.7");
        put(port + "gids/1", "0000:0000:0000:0000:0000:0000:0000:0000");
        put("dev/infiniband/rdma_cm", "");
        put("sys/devices/system/node/online", "0-1");
        put("sys/devices/system/node/node1/cpulist", "8-15");
        put("sys/devices/system/node/node1/cpu8", "");
        put("sys/devices/system/cpu/cpu0/online", "1");
        put("sys/devices/system/cpu/cpu8/online", "1");
        put("proc/self/limits", "Max locked memory         unlimited            unlimited            bytes");
        put("dev/sdb", "");
        put("sys/class/block/sdb/sdb1/partition", "1");
        std::filesystem::create_symlink("sdb", folder / "dev/db");
        loaded = config::parse(
            {"config.json", R"({"listeners": [{"address": "192.0.2.1"}], "pollers": {"cpus": [8]},
            "subsystems": [{"nqn": "nqn.2026-12.io.example:disks", "allow_any_host": true,
                            "namespaces": [{"nsid": 1, "type": "block", "path": "/dev/db"}]}]})"});
    }

    std::filesystem::path root() const override { return folder; }
    std::vector<doctor::InterfaceAddress> addresses() const override {
        return {{"eth0.7", "192.0.2.1"}, {"eth0.7", "fe80::1%eth0.7"}, {"eth1", "198.51.100.1"}};
    }
    doctor::Capabilities capabilities(const std::string& device) const override {
        if (!can) throw Error("cannot open " + device);
        return *can;
    }
    std::optional<uint8_t> flow_controlled_priorities(const std::string& interface) const override {
        return interface == "eth0" ? priorities : std::nullopt;
    }
    int io_uring_error() const override { return ring_error; }
    std::optional<std::string> disk_problem(const config::Namespace&) const override { return problem; }
    std::string stable_path(const std::string&) const override { return "/dev/disk/by-id/wwn-1"; }
    std::vector<std::string> physical_volumes() const override { return volumes; }

    /// The findings of one level, a line for each.
    std::string findings(Level level) const {
        std::string lines;
        for (const doctor::Finding& finding : doctor::examine(*this, loaded, daemon)) {
            EXPECT_EQ(finding.remedy.empty(), finding.level == Level::ok) << finding.message;
            if (finding.level == level)
                lines += finding.check + ": " + finding.message + " -> " + finding.remedy + "\n";
        }
        return lines;
    }

    config::Namespace& disk() { return loaded.config.subsystems[0].namespaces[0]; }
    config::Endpoint& listener() { return loaded.config.listeners[0].endpoint; }

    const std::string nic = "sys/class/infiniband/mlx5_0/";
    const std::string port = nic + "ports/1/";
    config::Loaded loaded;
    std::optional<doctor::Daemon> daemon;
    std::optional<doctor::Capabilities> can{{true, true, true, true, {{1, 4096}}}};
    std::optional<uint8_t> priorities = 0x08;
    int ring_error = 0;
    std::optional<std::string> problem;
    std::vector<std::string> volumes{"/dev/sda2"};
};

TEST_F(Doctor, FindsNothingWrongWithAGoodServer) {
    EXPECT_EQ(findings(Level::error) + findings(Level::warning) + findings(Level::note), "");
    for (const char* fact :
         {"provider mlx5_dv; SRQ yes, XRC yes, extended verbs yes", "100 Gb/sec", "has 1 GID", "RoCE v2",
          "MTU of 4096", "on priority 3", "NUMA node 1", "memlock", "io_uring", "nvmet", "lvm"}) {
        EXPECT_THAT(findings(Level::ok), HasSubstr(fact));
    }
}

TEST_F(Doctor, GoesOnAfterABadConfiguration) {
    loaded = config::parse({"config.json", R"({"listners": []})"});
    EXPECT_THAT(findings(Level::error), ContainsRegex("^config: .*listners"));
    EXPECT_THAT(findings(Level::ok), HasSubstr("MTU"));
}

TEST_F(Doctor, Devices) {
    can.reset();
    EXPECT_THAT(findings(Level::error), ContainsRegex("cannot open mlx5_0 -> install ibverbs-providers"));
    std::filesystem::remove(folder / "dev/infiniband/rdma_cm");
    EXPECT_THAT(findings(Level::error), HasSubstr("modprobe rdma_ucm"));
    std::filesystem::remove_all(folder / nic);
    EXPECT_THAT(findings(Level::error), HasSubstr("there is no RDMA device"));
}

TEST_F(Doctor, Provider) {
    can = doctor::Capabilities{};
    EXPECT_THAT(findings(Level::ok), HasSubstr("provider verbs; SRQ no, XRC no, extended verbs no"));
    EXPECT_THAT(findings(Level::note), HasSubstr("no shared receive queue"));
    loaded.config.rdma.provider = config::Provider::mlx5_dv;
    EXPECT_THAT(findings(Level::error), HasSubstr("cannot use the provider mlx5_dv"));
}

TEST_F(Doctor, APortThatIsDownMattersOnlyIfAListenerIsOnIt) {
    put(nic + "ports/2/state", "2: INIT");
    EXPECT_THAT(findings(Level::note), ContainsRegex("port 2 is INIT -> start a subnet manager"));
    EXPECT_EQ(findings(Level::error), "");
    put(port + "state", "1: DOWN");
    EXPECT_THAT(findings(Level::error), ContainsRegex("port 1 is DOWN -> .*ip link set eth0 up"));
}

TEST_F(Doctor, GidsAndRoceVersion) {
    put("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_mode", "IB/RoCE v1");
    EXPECT_THAT(findings(Level::warning), HasSubstr("prefer RoCE v1"));
    put(port + "gid_attrs/types/0", "IB/RoCE v1");
    EXPECT_THAT(findings(Level::warning), HasSubstr("only RoCE v1"));
    std::filesystem::remove(folder / port / "gids/0");
    loaded.config.listeners.clear();
    EXPECT_THAT(findings(Level::error), HasSubstr("has no GID"));
}

TEST_F(Doctor, MtuAndFlowControl) {
    can = doctor::Capabilities{.shared_receive_queue = true, .active_mtu = {{1, 1024}}};
    priorities = 0;
    EXPECT_THAT(findings(Level::warning), ContainsRegex("MTU of 1024.*eth0 mtu 9000.*dcb pfc set dev eth0"));
    priorities.reset();
    EXPECT_THAT(findings(Level::note), HasSubstr("does not report priority flow control"));
    put(nic + "node_type", "4: RNIC");
    EXPECT_EQ(findings(Level::warning) + findings(Level::note), "");
}

TEST_F(Doctor, Listeners) {
    EXPECT_THAT(doctor::reachable_addresses(*this, {"0.0.0.0"}), testing::ElementsAre("192.0.2.1"));
    listener().address = "198.51.100.1";
    EXPECT_THAT(findings(Level::error), HasSubstr("is on eth1, which has no active RDMA port"));
    listener().address = "203.0.113.1";
    EXPECT_THAT(findings(Level::error), HasSubstr("does not have that address"));
    listener().address = "::";
    EXPECT_THAT(findings(Level::error), HasSubstr("no active RDMA port has an IPv6 address"));
}

TEST_F(Doctor, MemlockIsTheDaemonsIfItRuns) {
    const std::string low = "Max locked memory         8388608              8388608              bytes";
    put("proc/self/limits", low);
    EXPECT_THAT(findings(Level::warning), ContainsRegex("8 MiB.*320 MiB -> .*LimitMEMLOCK"));
    daemon = doctor::Daemon{.pid = 7, .poller_cpus = {8}};
    put("proc/7/limits", low);
    EXPECT_THAT(findings(Level::error), HasSubstr("the daemon may lock 8 MiB"));
    put("proc/7/status", "Name:\tnvmeofd\nCapEff:\t0000000000004000");
    EXPECT_EQ(findings(Level::error) + findings(Level::warning), "");
}

TEST_F(Doctor, PollersAndIoUring) {
    loaded.config.pollers.cpus = {0, 99};
    EXPECT_THAT(findings(Level::warning), ContainsRegex("node 1, and no poller is.* among 8-15"));
    EXPECT_THAT(findings(Level::error), HasSubstr("processor 99 is absent"));
    ring_error = EPERM;
    EXPECT_THAT(findings(Level::warning), HasSubstr("seccomp"));
    put("proc/sys/kernel/io_uring_disabled", "2");
    EXPECT_THAT(findings(Level::warning), HasSubstr("sysctl kernel.io_uring_disabled=0"));
}

TEST_F(Doctor, ACompetingKernelTarget) {
    const std::string nvmet = "sys/kernel/config/nvmet/";
    put(nvmet + "ports/1/addr_trtype", "tcp");
    put(nvmet + "ports/1/addr_traddr", "0.0.0.0");
    put(nvmet + "ports/1/addr_trsvcid", "4420");
    put(nvmet + "ports/1/subsystems/old", "");
    put(nvmet + "subsystems/old/namespaces/1/device_path", "/dev/sdb");
    put(nvmet + "subsystems/old/namespaces/1/enable", "0");
    EXPECT_EQ(findings(Level::error), "");
    put(nvmet + "ports/1/addr_trtype", "rdma");
    put(nvmet + "subsystems/old/namespaces/1/enable", "1");
    EXPECT_THAT(findings(Level::error), ContainsRegex("listens on 0.0.0.0:4420.*also exports /dev/sdb"));
    put("etc/systemd/system/multi-user.target.wants/nvmet.service", "");
    EXPECT_THAT(findings(Level::warning), HasSubstr("systemctl disable nvmet"));
}

TEST_F(Doctor, TriesADiskUnlessTheDaemonHoldsIt) {
    problem = "/dev/db is busy";
    EXPECT_THAT(findings(Level::error), ContainsRegex("is busy -> .*subsystems\\[0\\].namespaces\\[0\\]"));
    daemon = doctor::Daemon{.disks = {{"/dev/db", "online", ""}}};
    EXPECT_EQ(findings(Level::error), "");
    daemon = doctor::Daemon{.disks = {{"/dev/db", "wrong_disk", "another disk"}}};
    EXPECT_THAT(findings(Level::error), ContainsRegex("another disk -> .*nvmeofctl adopt /dev/db"));
}

TEST_F(Doctor, AFileThatIsYetToBeCreatedIsNoError) {
    problem = "absent";
    disk() = {.type = config::NamespaceType::file, .path = "/dev/a.img", .size = GiB};
    EXPECT_EQ(findings(Level::error), "");
    disk().path = "/unmounted/a.img";
    EXPECT_THAT(findings(Level::error), HasSubstr("absent"));
}

TEST_F(Doctor, AnUnstableName) {
    disk().path = "/dev/sdb";
    EXPECT_THAT(findings(Level::warning), ContainsRegex("after a reboot -> .*use /dev/disk/by-id/wwn-1"));
}

TEST_F(Doctor, LvmInsideAnExportedDisk) {
    volumes.emplace_back("/dev/sdb1");
    EXPECT_THAT(findings(Level::warning), ContainsRegex("physical volume inside /dev/db.*global_filter"));
    put("sys/class/block/sdb1/holders/dm-3", "");
    put("sys/class/block/dm-3/dm/uuid", "LVM-abc");
    put("sys/class/block/dm-3/dm/name", "guest-root");
    EXPECT_THAT(findings(Level::error), ContainsRegex("inside /dev/db: guest-root -> .*vgchange -an"));
}

}  // namespace
}  // namespace nvmeofd::ctl
