#include "core/storage/fingerprint.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/endian/conversion.hpp>
#include <cstring>

#include "core/error.hpp"
#include "core/storage/blocking_io.hpp"
#include "core/text.hpp"

namespace nvmeofd::storage {
namespace {

namespace endian = boost::endian;

Fingerprint fingerprint_path(const std::string& path) {
    return {"path:" + printable(path), fmt::format("whatever is at {}", quote(path))};
}

template <size_t Length>
std::array<unsigned char, Length> read_table(int disk, uint64_t offset) {
    std::array<unsigned char, Length> bytes{};
    const int error = read_fully(disk, reinterpret_cast<std::byte*>(bytes.data()), Length, offset);
    if (error == past_the_end || error == EINVAL) return {};  // a table that points nowhere
    if (error != 0) throw_errno("cannot read the partition table, which tells this disk from others", error);
    return bytes;
}

/// UEFI 2.10, sections 5.3.2 and 5.3.3.
std::string gpt_partition_uuid(int disk, uint32_t block_size, uint64_t number) {
    const auto header = read_table<92>(disk, block_size);
    if (std::memcmp(header.data(), "EFI PART", 8) != 0) return {};
    if (number > endian::load_little_u32(&header[80])) return {};
    const uint64_t entries = endian::load_little_u64(&header[72]) * block_size;
    const auto id = read_table<16>(disk, entries + (number - 1) * endian::load_little_u32(&header[84]) + 16);
    if (id == decltype(id){}) return {};
    return fmt::format("{:08x}-{:04x}-{:04x}-{:04x}-{:012x}", endian::load_little_u32(&id[0]),
                       endian::load_little_u16(&id[4]), endian::load_little_u16(&id[6]),
                       endian::load_big_u16(&id[8]), endian::load_big_u48(&id[10]));
}

Fingerprint fingerprint_loop(const sysfs::Path& folder, const std::string& backing_file) {
    struct statx status {};
    statx(AT_FDCWD, backing_file.c_str(), 0, STATX_INO | STATX_BTIME, &status);  // else it goes by path
    const Fingerprint file = fingerprint_file(status, backing_file);
    return {fmt::format("loop:{}:{}", sysfs::number(folder / "loop/offset"), file.key),
            fmt::format("a loop device on {}", file.description)};
}

/// Empty where the disk has no name of its own.
Fingerprint fingerprint_whole_disk(const sysfs::Path& folder) {
    struct Attribute {
        const char* file;
        const char* kind;
        const char* description;
    };
    static constexpr std::array<Attribute, 6> attributes{{
        {"dm/uuid", "dm", "the device-mapper volume with UUID"},
        {"md/uuid", "md", "the md array with UUID"},
        {"wwid", "wwid", "the disk with WWID"},               // NVMe
        {"device/wwid", "wwid", "the disk with WWID"},        // SCSI and SATA
        {"serial", "serial", "the disk with serial number"},  // virtio
        {"device/cid", "cid", "the memory card with identifier"},
    }};
    for (const Attribute& attribute : attributes) {
        const std::string value = sysfs::text(folder / attribute.file);
        if (value.empty()) continue;
        return {fmt::format("{}:{}", attribute.kind, printable(value)),
                fmt::format("{} {}", attribute.description, quote(value))};
    }
    const std::string backing_file = sysfs::text(folder / "loop/backing_file");
    return backing_file.empty() ? Fingerprint{} : fingerprint_loop(folder, backing_file);
}

Fingerprint fingerprint_partition(const sysfs::Path& folder) {
    const sysfs::Path disk_folder = folder.parent_path();
    const uint64_t number = sysfs::number(folder / "partition");
    const sysfs::Path node = sysfs::node_of(disk_folder);
    const FileDescriptor table(open(node.c_str(), O_RDONLY | O_CLOEXEC));
    // A container may be given the partition alone. Anything else must not change the key.
    if (!table && errno != ENOENT && errno != EACCES && errno != EPERM) {
        throw_errno("cannot open the disk that holds the partition");
    }
    const uint32_t block_size = sysfs::number(disk_folder / "queue/logical_block_size");
    const std::string uuid = table ? partition_uuid(table.get(), block_size, number) : "";

    // The disk is part of the key, since a copy made with dd has the same partition table.
    const Fingerprint disk = fingerprint_whole_disk(disk_folder);
    if (disk.key.empty()) {
        return uuid.empty() ? Fingerprint{}
                            : Fingerprint{"partition:" + uuid, "the partition with UUID " + uuid};
    }
    const std::string name = uuid.empty() ? std::to_string(number) : uuid;
    return {fmt::format("partition:{}:{}", name, disk.key),
            fmt::format("partition {} of {}", name, disk.description)};
}

}  // namespace

std::string partition_uuid(int disk, uint32_t block_size, uint64_t number) {
    // UEFI 2.10, section 5.2: a disk with a GPT says so by the type of one of the MBR's four records.
    const auto mbr = read_table<512>(disk, 0);
    if (endian::load_little_u16(&mbr[510]) != 0xaa55) return {};
    for (size_t record = 446; record < 510; record += 16) {
        if (mbr[record + 4] == 0xee) return gpt_partition_uuid(disk, block_size, number);
    }
    const uint32_t signature = endian::load_little_u32(&mbr[440]);
    return signature == 0 ? "" : fmt::format("{:08x}-{:02x}", signature, number);
}

Fingerprint fingerprint_file(const struct statx& status, const std::string& path) {
    // An inode number alone is given to the next file as soon as this one is deleted.
    if (!(status.stx_mask & STATX_BTIME) || status.stx_btime.tv_sec == 0) return fingerprint_path(path);
    const time_t seconds = status.stx_btime.tv_sec;
    std::tm birth{};
    std::array<char, 64> date{};
    if (gmtime_r(&seconds, &birth)) std::strftime(date.data(), date.size(), "%F %T UTC", &birth);
    return {fmt::format("file:{}:{}.{:09}", status.stx_ino, seconds, status.stx_btime.tv_nsec),
            fmt::format("the file with inode {}, created {}", status.stx_ino, date.data())};
}

Fingerprint fingerprint_device(const sysfs::Path& folder, const std::string& path) {
    Fingerprint found =
        sysfs::is_partition(folder) ? fingerprint_partition(folder) : fingerprint_whole_disk(folder);
    if (!found.key.empty()) return found;
    const std::string mapper_name = sysfs::text(folder / "dm/name");
    return fingerprint_path(mapper_name.empty() ? path : "/dev/mapper/" + mapper_name);
}

}  // namespace nvmeofd::storage
