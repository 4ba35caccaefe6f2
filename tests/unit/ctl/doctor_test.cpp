#include "ctl/doctor/doctor.hpp"

#include "ctl/doctor/inventory.hpp"
#include "ctl/doctor/signatures.hpp"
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
    std::vector<InterfaceAddress> addresses() const override {
        return {{"eth0.7", "192.0.2.1"}, {"eth0.7", "fe80::1%eth0.7"}, {other_interface, "198.51.100.1"}};
    }
    std::optional<doctor::DevicePort> rdma_port_of(const std::string& address) const override {
        return address == "198.51.100.1" ? other_port : std::nullopt;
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
        for (const doctor::Finding& finding : doctor::run_checks(*this, loaded, daemon)) {
            EXPECT_EQ(finding.remedy.empty(), finding.level == Level::ok) << finding.message;
            if (finding.level == level)
                lines += finding.check + ": " + finding.message + " -> " + finding.remedy + "\n";
        }
        return lines;
    }

    config::Namespace& disk() { return loaded.config.subsystems[0].namespaces[0]; }
    Endpoint& listener() { return loaded.config.listeners[0].endpoint; }

    const std::string nic = "sys/class/infiniband/mlx5_0/";
    const std::string port = nic + "ports/1/";
    config::Loaded loaded;
    std::optional<doctor::Daemon> daemon;
    std::string other_interface = "eth1";
    std::optional<doctor::DevicePort> other_port;
    const rdma::Features everything{true, true, true, true};
    const rdma::Driver mlx5{"mlx5", "22.1", rdma::Version{44, 0}, everything, everything};
    std::optional<doctor::Capabilities> can{{true, true, true, true, {{1, 4096}}, mlx5}};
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

TEST_F(Doctor, AServerWithOnlyTcpNeedsNoRdmaDevice) {
    std::filesystem::remove(folder / "dev/infiniband/rdma_cm");
    std::filesystem::remove_all(folder / nic);
    listener().transport = Transport::tcp;
    EXPECT_EQ(findings(Level::error), "");
    EXPECT_THAT(findings(Level::ok), HasSubstr("tcp://192.0.2.1:4420 is reachable"));
    EXPECT_THAT(findings(Level::warning), HasSubstr("anyone who reaches tcp://192.0.2.1:4420"));
    loaded.config.subsystems[0].allow_any_host = false;
    EXPECT_THAT(findings(Level::warning), Not(HasSubstr("anyone")));
    listener().address = "203.0.113.1";
    EXPECT_THAT(findings(Level::error), HasSubstr("does not have that address"));
}

TEST_F(Doctor, SaysHowAnSsdGetsPollQueues) {
    put("sys/class/block/sdb/device/transport", "pcie");
    put("sys/class/block/sdb/queue/io_poll", "0");
    EXPECT_THAT(findings(Level::note),
                ContainsRegex("/dev/db has no poll queues.*options nvme poll_queues="));
    put("sys/class/block/sdb/queue/io_poll", "1");
    EXPECT_EQ(findings(Level::note), "");
    EXPECT_THAT(findings(Level::ok), HasSubstr("/dev/db has poll queues"));
}

TEST_F(Doctor, Provider) {
    can = doctor::Capabilities{};
    EXPECT_THAT(findings(Level::ok), HasSubstr("provider verbs; SRQ no, XRC no, extended verbs no"));
    EXPECT_THAT(findings(Level::note), HasSubstr("no shared receive queue"));
    loaded.config.rdma.provider = config::Provider::mlx5_dv;
    EXPECT_THAT(findings(Level::error), HasSubstr("cannot use the provider mlx5_dv"));
    can->mlx5_direct_verbs = true;  // but it has no thread domains
    loaded.config.rdma.provider = config::Provider::mlx5_direct;
    EXPECT_THAT(findings(Level::error), HasSubstr("cannot use the provider mlx5_direct"));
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
    can = doctor::Capabilities{.shared_receive_queue = true, .active_mtu = {{1, 1024}}, .driver = mlx5};
    priorities = 0;
    EXPECT_THAT(findings(Level::warning), ContainsRegex("MTU of 1024.*eth0 mtu 9000.*dcb pfc set dev eth0"));
    priorities.reset();
    EXPECT_THAT(findings(Level::note), HasSubstr("does not report priority flow control"));
    put(nic + "node_type", "4: RNIC");
    EXPECT_THAT(findings(Level::warning) + findings(Level::note), testing::MatchesRegex("iwarp: [^\n]*\n"));
}

TEST_F(Doctor, GivesTheDriverAndItsSettings) {
    can->driver = {"bnxt_re", "", rdma::Version{44, 1}, everything, {false, true, false, true}};
    loaded.config.rdma.relaxed_ordering = false;
    EXPECT_THAT(
        findings(Level::ok),
        HasSubstr("driver bnxt_re and rdma-core 44.1: shared_receive_queue off, shared_completion_queue "
                  "on, send_with_invalidate off, relaxed_ordering off"));
    EXPECT_EQ(findings(Level::warning), "");
    loaded.config.rdma.shared_receive_queue = true;
    EXPECT_THAT(findings(Level::warning), HasSubstr(R"("shared_receive_queue" is true, which is not known)"));
    can->driver = {};
    EXPECT_THAT(findings(Level::note), ContainsRegex("driver unknown and rdma-core unknown.*has no effect"));
}

TEST_F(Doctor, SaysThatIwarpHostsMustTrustEachOther) {
    put(nic + "node_type", "4: RNIC");
    EXPECT_THAT(findings(Level::warning), HasSubstr("can overwrite the data of other hosts"));
}

TEST_F(Doctor, AsksRdmaCmAboutAnInfinibandBondAndAnIwarpVlan) {
    std::filesystem::remove(folder / port / "gid_attrs/ndevs/0");
    listener().address = "198.51.100.1";
    other_port = {"mlx5_0", 1};
    for (const auto& [interface, link, node] :
         {std::array{"bond0", "InfiniBand", "1: CA"}, std::array{"eth0.9", "Ethernet", "4: RNIC"}}) {
        other_interface = interface;
        put(port + "link_layer", link);
        put(nic + "node_type", node);
        EXPECT_EQ(findings(Level::error), "") << interface;
        EXPECT_THAT(doctor::reachable_addresses(*this, {"0.0.0.0"}), testing::ElementsAre("198.51.100.1"));
    }
    put(port + "state", "1: DOWN");
    EXPECT_THAT(findings(Level::error), HasSubstr("no active RDMA port"));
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
    disk() = {.type = config::NamespaceType::file, .path = "/srv/a.img", .size = GiB};
    put("srv/other.img", "");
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

/// A disk with one partition, which a host has made and the kernel has not read.
class HostsPartition : public Doctor {
protected:
    static constexpr uint64_t start = MiB;

    HostsPartition() {
        std::filesystem::resize_file(folder / "dev/sdb", 80 * MiB);
        write_at(446, std::array<uint32_t, 4>{0, 0x83, 2048, 72 * 2048});
        write_at(510, uint16_t{0xaa55});
    }

    template <class T>
    void write_at(uint64_t offset, const T& value) {
        std::fstream file(folder / "dev/sdb", std::ios::in | std::ios::out | std::ios::binary);
        file.seekp(static_cast<std::streamoff>(offset));
        file.write(reinterpret_cast<const char*>(&value), sizeof value);
    }
};

TEST_F(HostsPartition, WithAPhysicalVolumeIsReportedUntilItIsFiltered) {
    struct {
        std::array<char, 8> magic{'L', 'A', 'B', 'E', 'L', 'O', 'N', 'E'};
        uint64_t sector = 1;
        uint32_t crc = 0xf597a6cf;
        std::array<uint8_t, 492> rest{32, 0, 0, 0, 'L', 'V', 'M', '2', ' ', '0', '0', '1'};
    } label;
    for (const uint8_t byte : label.rest) {
        label.crc ^= byte;
        for (int bit = 0; bit < 8; ++bit) label.crc = (label.crc >> 1) ^ (label.crc & 1 ? 0xedb88320 : 0);
    }
    write_at(start + 512, label);
    EXPECT_EQ(findings(Level::warning), "");
    put("usr/sbin/lvm", "");
    put("etc/lvm/lvm.conf", R"(    # global_filter = [ "r|^/dev/db|" ])");
    EXPECT_THAT(findings(Level::warning), ContainsRegex("^lvm: a partition of /dev/db .*global_filter"));
    put("etc/lvm/lvm.conf", R"(    global_filter = [ "r|^/dev/db|" ])");
    EXPECT_EQ(findings(Level::warning), "");
}

TEST_F(HostsPartition, WithAnArrayIsReportedUntilAssemblyIsTurnedOff) {
    std::array<uint32_t, 64> superblock{0xa92b4efc, 1};
    superblock[144 / 4] = 8;                      // its own sector
    superblock[216 / 4] = superblock[0] + 1 + 8;  // the checksum
    write_at(start + 4096, superblock);
    put("sbin/mdadm", "");
    EXPECT_THAT(findings(Level::warning), ContainsRegex("^md: /dev/db .*AUTO -all"));

    // Nothing reads the partitions of a logical volume.
    std::filesystem::create_hard_link(folder / "dev/sdb", folder / "dev/dm-1");
    std::filesystem::create_symlink("dm-1", folder / "dev/volume");
    disk().path = "/dev/volume";
    EXPECT_EQ(findings(Level::warning), "");

    disk().path = "/dev/db";
    put("etc/mdadm/mdadm.conf", "AUTO -all");
    EXPECT_EQ(findings(Level::warning), "");
}

TEST_F(HostsPartition, WithAZfsPoolIsReportedWhereDisksAreScannedForPools) {
    for (uint64_t slot = 0; slot < 8; ++slot)  // uberblocks: the magic number and a version
        write_at(start + 128 * KiB + slot * KiB, std::array<uint64_t, 2>{0x00bab10c, 5000});
    if (doctor::find_signatures(folder / "dev/sdb").empty())
        GTEST_SKIP() << "NOT RUN: this libblkid wants more of a ZFS label than its uberblocks";
    EXPECT_EQ(findings(Level::warning), "");
    put("etc/systemd/system/zfs-import.target.wants/zfs-import-scan.service", "");
    EXPECT_THAT(findings(Level::warning), ContainsRegex("^zfs: /dev/db .*zfs-import-scan"));
}

TEST_F(Doctor, APathOfMultipath) {
    put("sys/class/block/sdb/dev", "8:16");
    put("run/udev/data/b8:16", "E:DM_MULTIPATH_DEVICE_PATH=0");
    EXPECT_EQ(findings(Level::warning), "");
    put("run/udev/data/b8:16", "E:ID_BUS=scsi\nE:DM_MULTIPATH_DEVICE_PATH=1");
    EXPECT_THAT(findings(Level::warning), ContainsRegex("^multipath: .*/dev/db.*multipath.conf"));
}

TEST_F(Doctor, AFileInMemory) {
    std::filesystem::create_symlink("/dev/shm", folder / "images");
    disk() = {.type = config::NamespaceType::file, .path = "/images/absent.img", .size = GiB};
    EXPECT_THAT(findings(Level::warning), ContainsRegex("^memory: /images/absent.img .*next boot"));
}

}  // namespace
}  // namespace nvmeofd::ctl
