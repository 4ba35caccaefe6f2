// What is concluded about stacks of devices, on a made-up sysfs.
#include "core/storage/sysfs.hpp"

#include <fstream>

#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

class DeviceStack : public testing::Test {
protected:
    sysfs::Path device(const std::string& name, const std::vector<sysfs::Path>& slaves = {}) const {
        sysfs::Path path = folder / name;
        std::filesystem::create_directories(path / "slaves");
        for (const sysfs::Path& slave : slaves)
            std::filesystem::create_symlink(slave, path / "slaves" / slave.filename());
        return path;
    }

    static sysfs::Path with(const sysfs::Path& path, const std::string& file, const std::string& text) {
        std::filesystem::create_directories((path / file).parent_path());
        std::ofstream(path / file) << text << '\n';
        return path;
    }

    sysfs::Path zeroing(const std::string& name, const std::vector<sysfs::Path>& slaves = {}) const {
        return with(device(name, slaves), "queue/write_zeroes_max_bytes", "33553920");
    }

    ScratchFolder folder;
};

TEST_F(DeviceStack, OnlyKnownDriversAllTheWayDownAreTrustedNotToBlock) {
    const sysfs::Path disk = device("sda");
    const sysfs::Path partition = with(device("sda/sda1"), "partition", "1");
    const sysfs::Path nvme = device("nvme0n1");
    const sysfs::Path volume = device("dm-0", {partition, nvme});
    for (const auto& trusted : {disk, partition, nvme, volume, device("dm-1", {volume}), device("loop0")})
        EXPECT_TRUE(sysfs::submits_without_blocking(trusted)) << trusted;

    const sysfs::Path array = device("md0", {nvme});
    const sysfs::Path slice = with(device("md0/md0p1"), "partition", "1");
    const sysfs::Path network = device("nbd0");
    const sysfs::Path mixed = device("dm-2", {disk, slice});
    for (const auto& blocking : {array, slice, network, mixed, device("dm-3", {mixed}),
                                 device("dm-4", {network}), device("mmcblk0"), device("drbd0", {disk}),
                                 device("bcache0", {disk}), device("zd16"), sysfs::Path(folder / "absent")}) {
        EXPECT_FALSE(sysfs::submits_without_blocking(blocking)) << blocking;
    }
}

TEST_F(DeviceStack, ThinUnitsAndMappingsOfThemZeroByUnmapping) {
    const std::string mode = "device/scsi_disk/0:0:0:0/zeroing_mode";
    const sysfs::Path thin = with(zeroing("sda"), mode, "writesame_16_unmap");
    const sysfs::Path partition = with(device("sda/sda1"), "partition", "1");
    for (const auto& unmapping : {thin, partition, zeroing("rbd0"), zeroing("dm-0", {thin})})
        EXPECT_TRUE(sysfs::zeroes_by_unmapping(unmapping)) << unmapping;

    const sysfs::Path thick = with(zeroing("sdb"), mode, "writesame");
    const sysfs::Path without_write_zeroes = device("dm-1", {thin});
    for (const auto& other :
         {thick, without_write_zeroes, zeroing("dm-2", {thin, thick}), zeroing("dm-3"), zeroing("nvme0n1")}) {
        EXPECT_FALSE(sysfs::zeroes_by_unmapping(other)) << other;
    }
}

}  // namespace
}  // namespace nvmeofd::storage
