#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <fstream>

#include "core/storage/fingerprint.hpp"
#include "tests/unit/storage/rig.hpp"

namespace nvmeofd::storage {
namespace {

namespace fs = std::filesystem;

class OpenFile : public testing::Test {
protected:
    ScratchFolder folder;
    std::string path = folder / "disk";
};

TEST_F(OpenFile, CreatesOnlyWhenAllowedSparseAndPrivate) {
    EXPECT_TRUE(refuses([&] { open_file(path); }, ENOENT, path));
    EXPECT_TRUE(refuses([&] { create_test_file(folder / "late/disk"); }, ENOENT, "mount its filesystem"));
    EXPECT_TRUE(fs::is_empty(folder.path()));

    EXPECT_TRUE(create_test_file(path).created);
    EXPECT_EQ(fs::file_size(path), test_disk_bytes);
    EXPECT_LT(allocated_bytes(path), MiB);
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST_F(OpenFile, LeavesAnExistingFileAsItIs) {
    std::ofstream(path) << std::string(8 * KiB + 100, 'a');
    for (const uint64_t size : {4 * KiB, MiB}) {
        const OpenedDisk opened = open_file(path, {.create_size = size});
        EXPECT_FALSE(opened.created);
        EXPECT_EQ(opened.geometry.size, 8 * KiB);
        EXPECT_EQ(fs::file_size(path), 8 * KiB + 100);
    }
}

TEST_F(OpenFile, ADanglingLinkIsAwaitedAndNotReplaced) {
    fs::create_symlink(folder / "late/disk", path);
    EXPECT_TRUE(refuses([&] { create_test_file(path); }, ENOENT, "is not there"));
    EXPECT_TRUE(fs::is_symlink(path));
}

TEST_F(OpenFile, TheWrongKindOfPathIsRefusedWithoutBlocking) {
    ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
    EXPECT_TRUE(
        refuses([&] { open_file(folder / "pipe", {.read_only = true}); }, EINVAL, "not a regular file"));
    EXPECT_TRUE(refuses([&] { open_block_device(folder / "pipe"); }, ENOTBLK, "not a block device"));
    EXPECT_TRUE(refuses([&] { open_block_device(path); }, ENOENT, "is not there"));
    create_test_file(path);
    EXPECT_TRUE(refuses([&] { open_block_device(path); }, ENOTBLK, "the type \"file\""));
}

TEST_F(OpenFile, OnlyReadersShareAFile) {
    {
        const OpenedDisk writer = create_test_file(path);
        fs::create_symlink(path, folder / "alias");
        EXPECT_TRUE(refuses([&] { open_file(folder / "alias"); }, EBUSY, "already exported"));
        EXPECT_TRUE(refuses([&] { open_file(path, {.read_only = true}); }, EBUSY, "already exported"));
    }
    const OpenedDisk reader = open_file(path, {.read_only = true});
    EXPECT_NO_THROW(open_file(path, {.read_only = true}));
    EXPECT_TRUE(refuses([&] { open_file(path); }, EBUSY, "already exported"));
}

TEST_F(OpenFile, RespectsAByteRangeLockLikeQemus) {
    create_test_file(path);
    const FileDescriptor other(open(path.c_str(), O_RDONLY));
    struct flock byte {
        .l_type = F_RDLCK, .l_start = 100, .l_len = 1
    };
    ASSERT_EQ(fcntl(other.get(), F_OFD_SETLK, &byte), 0);
    EXPECT_TRUE(refuses([&] { open_file(path); }, EBUSY, path));
}

TEST_F(OpenFile, NamesTheProcessThatHoldsTheLock) {
    create_test_file(path);
    FileDescriptor locked(open(path.c_str(), O_RDONLY));
    ASSERT_EQ(flock(locked.get(), LOCK_EX), 0);
    FILE* const heir = popen("read -r line || true", "w");  // inherits the lock, and waits for us
    locked = {};
    EXPECT_TRUE(refuses([&] { open_file(path); }, EBUSY, "in use by process"));
    pclose(heir);
    EXPECT_NO_THROW(open_file(path));
}

TEST_F(OpenFile, TheFingerprintFollowsTheFileAndNotItsName) {
    const std::string key = create_test_file(path).fingerprint.key;
    if (key.starts_with("path:")) GTEST_SKIP() << "NOT RUN: no birth times in " << folder.path();
    fs::rename(path, folder / "moved");
    const OpenedDisk moved = open_file(folder / "moved");
    moved.disk->grow(2 * test_disk_bytes);
    EXPECT_EQ(moved.fingerprint.key, key);
    EXPECT_NE(create_test_file(path).fingerprint.key, key);
}

TEST_F(OpenFile, MeasuringNoticesADeletionAndNotARename) {
    const OpenedDisk opened = create_test_file(path);
    fs::rename(path, folder / "moved");
    EXPECT_EQ(opened.disk->measure(), opened.geometry);
    create_test_file(path);
    EXPECT_EQ(opened.disk->measure(), opened.geometry);
    fs::rename(path, folder / "moved");
    EXPECT_TRUE(refuses([&] { opened.disk->measure(); }, ENOENT, "deleted or replaced"));
    EXPECT_EQ(stable_path(folder / "moved"), folder / "moved");
}

// The keys below are stored by the daemon: a change here would take every disk offline.
class FingerprintKey : public testing::Test {
protected:
    void put(const std::string& name, const std::string& content, size_t offset = 0) {
        fs::create_directories(fs::path(folder / name).parent_path());
        const FileDescriptor file(open((folder / name).c_str(), O_CREAT | O_WRONLY, 0600));
        ASSERT_EQ(pwrite(file.get(), content.data(), content.size(), offset), content.size());
    }

    std::string of_device(const std::string& name) {
        return fingerprint_device(folder / name, "/dev/given").key;
    }

    std::string of_partition(uint64_t number) {
        return partition_uuid(FileDescriptor(open((folder / "table").c_str(), O_RDONLY)).get(), 4096, number);
    }

    ScratchFolder folder;
};

TEST_F(FingerprintKey, OfFiles) {
    struct statx status {
        .stx_mask = STATX_BTIME, .stx_ino = 12, .stx_btime = {.tv_sec = 1700000000, .tv_nsec = 5 }
    };
    EXPECT_EQ(fingerprint_file(status, "/srv/a").key, "file:12:1700000000.000000005");
    EXPECT_EQ(fingerprint_file(status, "/srv/a").description,
              "the file with inode 12, created 2023-11-14 22:13:20 UTC");
    status.stx_mask = 0;
    EXPECT_EQ(fingerprint_file(status, "/srv/a").key, "path:/srv/a");
}

TEST_F(FingerprintKey, OfDevices) {
    put("scsi/device/wwid", "naa.5000c500a1b2c3d4  \n");
    put("scsi/scsi2/partition", "2\n");
    put("nvme/wwid", "eui.0025\x1b\n");
    put("lvm/dm/uuid", "LVM-abc\n");
    put("plain/dm/uuid", "\n");
    put("plain/dm/name", "crypt\n");
    put("raid/md/uuid", "0102\n");
    put("virtio/serial", "data1");
    put("loop/loop/backing_file", "/nowhere/a.img\n");
    put("loop/loop/offset", "512\n");
    EXPECT_EQ(of_device("scsi"), "wwid:naa.5000c500a1b2c3d4");
    EXPECT_EQ(of_device("scsi/scsi2"), "partition:2:wwid:naa.5000c500a1b2c3d4");
    EXPECT_EQ(of_device("nvme"), "wwid:eui.0025\\x1b");
    EXPECT_EQ(of_device("lvm"), "dm:LVM-abc");
    EXPECT_EQ(of_device("plain"), "path:/dev/mapper/crypt");
    EXPECT_EQ(of_device("raid"), "md:0102");
    EXPECT_EQ(of_device("virtio"), "serial:data1");
    EXPECT_EQ(of_device("loop"), "loop:512:path:/nowhere/a.img");
    EXPECT_EQ(of_device("nameless"), "path:/dev/given");
}

TEST_F(FingerprintKey, OfArraysWhoseUuidTheKernelDoesNotKeep) {
    const std::string zeroes = "00000000-0000-0000-0000-000000000000";
    put("sda/wwid", "a");
    put("sdb/wwid", "b");
    put("sdb/sdb1/partition", "1");
    put("sdb/sdb1/start", "2048");
    put("vroc/md/uuid", zeroes);
    EXPECT_EQ(of_device("vroc"), "path:/dev/given");

    for (const auto& [disk, slot] : {std::pair("sda", "1"), std::pair("sdb/sdb1", "0")}) {
        const std::string member = "vroc/md/dev-" + fs::path(disk).filename().native();
        put(member + "/slot", slot);
        put(member + "/offset", "8");
        fs::create_symlink(folder / disk, folder / (member + "/block"));
    }
    put("vroc/md/dev-spare/slot", "none");
    const Fingerprint array = fingerprint_device(folder / "vroc", "/dev/given");
    EXPECT_EQ(array.key, "md-members:0=sector:2048:wwid:b+8,1=wwid:a+8");
    EXPECT_EQ(array.earlier_key, "md:" + zeroes);
    EXPECT_TRUE(array.earlier_key_is_ambiguous);

    put("vroc/part/partition", "1");
    const Fingerprint partition = fingerprint_device(folder / "vroc/part", "/dev/given");
    EXPECT_EQ(partition.key, "partition:1:" + array.key);
    EXPECT_EQ(partition.earlier_key, "partition:1:" + array.earlier_key);
    EXPECT_TRUE(partition.earlier_key_is_ambiguous);

    put("vroc/md/uuid", "1");
    EXPECT_TRUE(of_device("vroc").starts_with("md:1"));
    put("vroc/md/metadata_version", "none");
    EXPECT_EQ(of_device("vroc"), array.key);
}

TEST_F(FingerprintKey, OfAnEncryptedVolumeHasTheDeviceBelow) {
    put("snapshot/dm/uuid", "LVM-snapshot");
    put("luks/dm/uuid", "CRYPT-LUKS2-abc-db");
    fs::create_directory(folder / "luks/slaves");
    fs::create_symlink(folder / "snapshot", folder / "luks/slaves/dm-3");
    const Fingerprint volume = fingerprint_device(folder / "luks", "/dev/given");
    EXPECT_EQ(volume.key, "dm:CRYPT-LUKS2-abc-db@dm:LVM-snapshot");
    EXPECT_EQ(volume.earlier_key, "dm:CRYPT-LUKS2-abc-db");
}

TEST_F(FingerprintKey, OfPartitions) {
    put("table", "\x78\x56\x34\x12", 440);
    EXPECT_EQ(of_partition(2), "");
    put("table", "\x55\xaa", 510);
    EXPECT_EQ(of_partition(2), "12345678-02");

    put("table", "\xee", 450);
    EXPECT_EQ(of_partition(2), "");
    put("table", "EFI PART", 4096);
    put("table", std::string("\2\0\0\0\0\0\0\0\x80\0\0\0\x80\0\0\0", 16), 4096 + 72);
    put("table", "\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\x10", 8192 + 128 + 16);
    EXPECT_EQ(of_partition(2), "04030201-0605-0807-090a-0b0c0d0e0f10");
    for (const uint64_t unused : {1, 100, 129}) EXPECT_EQ(of_partition(unused), "");
}

}  // namespace
}  // namespace nvmeofd::storage
