// Real holders, hangs and faults. These run in the lab guest only: see may_make_devices().
#include <fmt/format.h>

#include "core/storage/kernel_disk.hpp"
#include "core/storage/ring.hpp"
#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

constexpr uint64_t device_bytes = 64 * MiB;

class RealDevice : public testing::Test {
protected:
    void SetUp() override {
        if (!may_make_devices()) GTEST_SKIP() << needs_devices;
        loop = loops.emplace_back(folder / "backing", device_bytes).path();
    }

    void TearDown() override {
        while (!undo.empty()) undo.pop_back();
    }

    void change(const std::string& command, const std::string& undoing) {
        shell(command);
        undo.emplace_back(undoing);
    }

    /// Puts a device-mapper volume on the loop device.
    void map(const std::string& uuid = "test-uuid") {
        change(
            fmt::format("dmsetup create storage-test --uuid {} --table '0 {} linear {} 0' && dmsetup mknodes",
                        uuid, device_bytes / 512, loop),
            "dmsetup remove --retry storage-test");
    }

    void remap(const std::string& target) {
        shell(fmt::format(
            "dmsetup load storage-test --table '0 {} {}' && dmsetup resume --nolockfs storage-test",
            device_bytes / 512, target));
    }

    std::string mount(const std::string& device) {
        std::string point = folder / "mount point";
        change(fmt::format("mkfs.ext4 -q -b 4096 {0} && mkdir '{1}' && mount {0} '{1}'", device, point),
               fmt::format("umount '{}'", point));
        return point;
    }

    /// Hangs a disk under a full load. The poller must go on, and serve a neighbour by every route.
    void expect_hang_to_be_contained(Disk& disk, const std::string& hang, const std::string& release) {
        const OpenedDisk neighbour = create_test_file(folder / "neighbour");
        Rig rig;
        const auto hung = disk.attach(rig.engine);
        const auto healthy = neighbour.disk->attach(rig.engine);
        ASSERT_EQ(rig.write(*hung, 0, MiB, 'a', true), Outcome::done);
        shell(hang);
        std::vector<Io> ios(400);
        for (size_t i = 0; i < ios.size(); ++i) {
            const Operation operation = i % 50 == 49 ? Operation::write_zeroes : Operation::write;
            ios[i] = rig.transfer(operation, i * page_bytes, page_bytes, MiB / 2);
            ios[i].durable = operation == Operation::write_zeroes;  // else it may need no disk
            hung->submit(ios[i]);
        }
        EXPECT_EQ(rig.settle(), 0);
        EXPECT_EQ(rig.write(*healthy, 0, 4 * KiB, 'b', true), Outcome::done);
        EXPECT_EQ(rig.read(*healthy, 0, 4 * KiB), "b*4096");
        shell(release);
        for (const Io* io : rig.await(ios.size())) EXPECT_EQ(io->outcome, Outcome::done);
        EXPECT_EQ(rig.read(*hung, MiB, 4 * KiB), "a*4096");
    }

    const std::string mapped = "/dev/mapper/storage-test";
    ScratchFolder folder;
    std::list<LoopDevice> loops;
    std::list<Undo> undo;
    std::string loop;
};

TEST_F(RealDevice, ARefusalNamesTheHolder) {
    const auto open_loop = [this] { open_block_device(loop); };
    EXPECT_TRUE(refuses([&] { open_file(folder / "backing"); }, EBUSY, "loop device " + loop));
    EXPECT_TRUE(refuses([&] { open_file(loop); }, EINVAL, "the type \"block\""));
    {
        const OpenedDisk first = open_block_device(loop);
        EXPECT_TRUE(refuses(open_loop, EBUSY, "already exported"));
    }
    const std::string point = mount(loop);
    EXPECT_TRUE(refuses(open_loop, EBUSY, "mounted on \"" + point));
    undo.pop_back();
    change(fmt::format("mkswap -q {0} && swapon {0}", loop), "swapoff " + loop);
    EXPECT_TRUE(refuses(open_loop, EBUSY, "swap"));
    undo.pop_back();
    map("LVM-test");
    EXPECT_TRUE(refuses(open_loop, EBUSY, "LVM volume \"storage-test\""));
}

TEST_F(RealDevice, OneThatTheKernelsTargetExportsIsRefused) {
    const std::string subsystem = "/sys/kernel/config/nvmet/subsystems/storage-test";
    shell(
        "modprobe nvmet && { mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config; "
        "}");
    change(
        fmt::format(
            "mkdir -p {0}/namespaces/7 && cd {0}/namespaces/7 && printf {1} >device_path && echo 1 >enable",
            subsystem, loop),
        fmt::format("rmdir {0}/namespaces/7 {0}", subsystem));
    EXPECT_TRUE(
        refuses([&] { open_block_device(loop); }, EBUSY, "nvmet, as namespace 7 of \"storage-test\""));
}

TEST_F(RealDevice, PartitionsAreKnownByUuidAndHoldTheirDisk) {
    shell(fmt::format("printf 'label: gpt\\nuuid=01020304-0506-0708-090a-0b0c0d0e0f10\\n' | sfdisk -q '{}'",
                      folder / "backing"));
    change("partx --add " + loop, "partx --delete " + loop);
    const OpenedDisk partition = open_block_device(loop + "p1");
    EXPECT_TRUE(
        partition.fingerprint.key.starts_with("partition:01020304-0506-0708-090a-0b0c0d0e0f10:loop:0:"))
        << partition.fingerprint.key;
    EXPECT_TRUE(refuses([&] { open_block_device(loop); }, EBUSY, "overlaps " + loop + "p1"));
}

TEST_F(RealDevice, TwoThatSwapNamesAreToldApart) {
    const std::string other = loops.emplace_back(folder / "other", device_bytes).path();
    const std::string link = folder / "link";
    std::filesystem::create_symlink(loop, link);
    const OpenedDisk first = open_block_device(link);
    std::filesystem::remove(link);
    EXPECT_EQ(first.disk->measure(), first.geometry);
    std::filesystem::create_symlink(other, link);
    EXPECT_EQ(first.disk->measure(), first.geometry);
    EXPECT_NE(open_block_device(link).fingerprint.key, first.fingerprint.key);
    loops.pop_back();
    EXPECT_TRUE(refuses([&] { open_block_device(link); }, ENOENT, link));
}

TEST_F(RealDevice, AVolumeIsKnownByUuidAndHasAStablePath) {
    map();
    const std::string kernel_name =
        "/dev/" + shell("dmsetup info -c --noheadings -o blkdevname storage-test");
    EXPECT_EQ(open_block_device(kernel_name).fingerprint.key, "dm:test-uuid");
    EXPECT_EQ(stable_path(kernel_name), mapped);
    EXPECT_EQ(stable_path(mapped), mapped);
}

TEST_F(RealDevice, SmallBlocksOnLargeSectorsAreRefusedOrBuffered) {
    const std::string large = loops.emplace_back(folder / "large", device_bytes, "--sector-size 4096").path();
    EXPECT_EQ(open_block_device(large).geometry.smallest_block, 4096);
    EXPECT_TRUE(
        refuses([&] { open_block_device(large, {.block_size = 512}); }, EINVAL, "\"block_size\" to 4096"));

    const std::string file = mount(large) + "/disk";
    EXPECT_EQ(create_test_file(file).geometry.smallest_block, 4096);
    const OpenedDisk small = open_file(file, {.block_size = 512});
    EXPECT_EQ(small.access, "buffered");
    EXPECT_FALSE(static_cast<KernelDisk&>(*small.disk).plain());
    Rig rig;
    const auto channel = small.disk->attach(rig.engine);
    EXPECT_EQ(rig.write(*channel, 512, 512, 'a', true), Outcome::done);
    EXPECT_EQ(rig.read(*channel, 0, 1024), "0*512 a*512");
}

TEST_F(RealDevice, ADiskThatMayComputeSendsTheKernelsThreadsAway) {
    const auto threads_stay = [](const OpenedDisk& opened) {
        Rig rig;
        const auto channel = opened.disk->attach(rig.engine);
        std::thread([&] {
            cpu_set_t first{};
            CPU_SET(0, &first);
            ASSERT_EQ(sched_setaffinity(0, sizeof first, &first), 0);
            EXPECT_EQ(rig.read(*channel, MiB, 4 * KiB), "0*4096");
        }).join();
        return rig.engine.ring()->threads().share_the_pollers_processor();
    };
    EXPECT_TRUE(threads_stay(open_block_device(loop)));
    map("CRYPT-PLAIN-test");
    EXPECT_FALSE(threads_stay(open_block_device(mapped)));
    EXPECT_FALSE(threads_stay(create_test_file(mount(mapped) + "/disk")));
}

TEST_F(RealDevice, ErrorsClearByThemselvesExceptThatOfAFlush) {
    map();
    const OpenedDisk opened = open_block_device(mapped);
    Rig rig;
    const auto channel = opened.disk->attach(rig.engine);
    const std::string sound = fmt::format("linear {} 0", loop);
    const std::string failing = fmt::format("flakey {} 0 0 1000", loop);
    remap(failing);
    EXPECT_EQ(rig.write(*channel, 0, 4 * KiB, 'a'), Outcome::failed);
    EXPECT_EQ(rig.read(*channel, 0, 4 * KiB), "error");
    remap(sound);
    EXPECT_EQ(rig.write(*channel, 0, 4 * KiB, 'b', true), Outcome::done);
    remap(failing);
    EXPECT_EQ(rig.run(*channel, {.operation = Operation::flush}), Outcome::failed);
    remap(sound);
    EXPECT_EQ(rig.run(*channel, {.operation = Operation::flush}), Outcome::failed);
    EXPECT_EQ(rig.read(*channel, 0, 4 * KiB), "b*4096");
}

TEST_F(RealDevice, AFullFilesystemFailsWritesUntilThereIsRoom) {
    const OpenedDisk opened = open_file(mount(loop) + "/disk", {.create_size = 2 * device_bytes});
    Rig rig;
    const auto channel = opened.disk->attach(rig.engine);
    uint64_t offset = 0;
    while (rig.write(*channel, offset, MiB, 'a') == Outcome::done) offset += MiB;
    EXPECT_EQ(rig.write(*channel, offset, MiB, 'a'), Outcome::no_space);
    EXPECT_EQ(rig.run(*channel, {.operation = Operation::discard, .length = 8 * MiB}), Outcome::done);
    EXPECT_EQ(rig.run(*channel, {.operation = Operation::flush}), Outcome::done);
    EXPECT_EQ(rig.write(*channel, offset, MiB, 'b', true), Outcome::done);
}

TEST_F(RealDevice, ASuspendedVolumeHoldsUpNobodyElse) {
    map();
    expect_hang_to_be_contained(*open_block_device(mapped).disk, "dmsetup suspend storage-test",
                                "dmsetup resume storage-test");
}

TEST_F(RealDevice, AFrozenFilesystemHoldsUpNobodyElse) {
    const std::string point = mount(loop);
    expect_hang_to_be_contained(*create_test_file(point + "/disk").disk,
                                fmt::format("fsfreeze -f '{}'", point),
                                fmt::format("fsfreeze -u '{}'", point));
}

TEST_F(RealDevice, AFilesystemOnAHungDiskHoldsUpNobodyElse) {
    map();
    expect_hang_to_be_contained(*create_test_file(mount(mapped) + "/disk").disk,
                                "dmsetup suspend --nolockfs storage-test", "dmsetup resume storage-test");
}

}  // namespace
}  // namespace nvmeofd::storage
