#include "core/storage/fingerprint.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <linux/btrfs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/trim.hpp>
#include <boost/endian/conversion.hpp>
#include <cstring>
#include <sstream>

#include "core/error.hpp"
#include "core/storage/blocking_io.hpp"
#include "core/text.hpp"

namespace nvmeofd::storage {
namespace {

namespace endian = boost::endian;

constexpr std::string_view path_kind = "path:";
constexpr const char* mdadm_map = "/run/mdadm/map";
constexpr long zfs_super_magic = 0x2fc12fc1;

Fingerprint fingerprint_path(const std::string& path) {
    return {std::string(path_kind) + printable(path), fmt::format("whatever is at {}", quote(path))};
}

/// `inner` with a prefix to each of its keys and to its description.
Fingerprint prefixed(const std::string& key, const std::string& description, Fingerprint inner) {
    inner.key.insert(0, key);
    inner.description.insert(0, description);
    if (!inner.earlier_key.empty()) inner.earlier_key.insert(0, key);
    return inner;
}

/// Qualifies an identifier that is copied with the data by the device below it. The key gets its "@" even if
/// `lower` is empty, so that it is never mistaken for a key in the earlier format.
Fingerprint on_top_of(const Fingerprint& upper, const Fingerprint& lower) {
    return {.key = upper.key + "@" + lower.key,
            .description = upper.description + (lower.key.empty() ? "" : ", on " + lower.description),
            .earlier_key = upper.key};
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

/// A snapshot has the same inodes and birth times as its origin, in a subvolume of its own.
Fingerprint fingerprint_subvolume(int file) {
    btrfs_ioctl_get_subvol_info_args subvolume{};
    if (ioctl(file, BTRFS_IOC_GET_SUBVOL_INFO, &subvolume) < 0) return {};  // it can succeed with 1
    return {fmt::format("btrfs:{}:{:02x}", subvolume.treeid, fmt::join(subvolume.uuid, "")),
            fmt::format("btrfs subvolume {}", subvolume.treeid)};
}

/// The filesystem id is not usable in general: a copy of ext4 has the same, and XFS uses the device number.
Fingerprint fingerprint_filesystem(int file) {
    struct statfs filesystem {};
    struct stat status {};
    if (fstatfs(file, &filesystem) != 0 || fstat(file, &status) != 0) return {};
    switch (filesystem.f_type) {
    // Single-device filesystems only: for others, the device that stat() reports can change between mounts.
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC: return fingerprint_lower_device(sysfs::folder_of(status.st_dev));
    case BTRFS_SUPER_MAGIC: return fingerprint_subvolume(file);
    case zfs_super_magic: {
        // The dataset's ds_fsid_guid, which is stored in the pool. A clone has its own.
        uint64_t id = 0;
        std::memcpy(&id, &filesystem.f_fsid, sizeof id);
        return {fmt::format("zfs:{:016x}", id), fmt::format("the ZFS dataset with fsid {:016x}", id)};
    }
    default: return {};
    }
}

Fingerprint fingerprint_inode_at(const std::string& path) {
    struct statx status {};
    statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &status);  // else it goes by path
    return fingerprint_file(status, path);
}

Fingerprint fingerprint_file_at(const std::string& path) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) return fingerprint_inode_at(path);
    FileDescriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!file) file = FileDescriptor(open(path.c_str(), O_PATH | O_CLOEXEC));  // enough, except on btrfs
    return fingerprint_open_file(file.get(), path);
}

using FileFingerprinter = Fingerprint (*)(const std::string& path);

Fingerprint fingerprint_loop(const sysfs::Path& folder, FileFingerprinter of_file) {
    const std::string backing_file = sysfs::text(folder / "loop/backing_file");
    if (backing_file.empty()) return {};
    return prefixed(fmt::format("loop:{}:", sysfs::number(folder / "loop/offset")), "a loop device on ",
                    of_file(backing_file));
}

bool is_all_zeroes(std::string_view uuid) {
    return uuid.find_first_not_of("0-:") == std::string_view::npos;
}

/// Each line of the map has an array's device name, its kind of metadata, its UUID and its path.
Fingerprint fingerprint_by_mdadm(const sysfs::Path& folder) {
    for (const std::string& line : sysfs::lines(mdadm_map)) {
        std::string device;
        std::string metadata;
        std::string uuid;
        std::istringstream(line) >> device >> metadata >> uuid;
        if (device == folder.filename() && !is_all_zeroes(uuid))
            return {"mdadm:" + printable(uuid), "the md array that mdadm knows as " + quote(uuid)};
    }
    return {};
}

Fingerprint fingerprint_by_members(const sysfs::Path& folder) {
    std::vector<std::string> members;
    for (const sysfs::Path& member : sysfs::entries(folder / "md")) {
        if (!member.filename().native().starts_with("dev-") || sysfs::text(member / "slot") == "none")
            continue;
        const Fingerprint disk = fingerprint_lower_device(sysfs::resolve(member / "block"));
        if (disk.key.empty()) return {};
        members.push_back(fmt::format("{}={}+{}", sysfs::number(member / "slot"), disk.key,
                                      sysfs::number(member / "offset")));
    }
    if (members.empty()) return {};
    std::sort(members.begin(), members.end());
    const std::string list = fmt::format("{}", fmt::join(members, ","));
    return {"md-members:" + list, "the md array of " + list};
}

/// The kernel has an array's UUID only where it keeps the metadata itself. It shows zeroes for VROC and DDF
/// arrays, and makes one up at each start for an array without metadata. mdadm's UUID is tried first, as it
/// outlasts the loss of a member.
Fingerprint fingerprint_array(const sysfs::Path& folder, const Fingerprint& by_kernel) {
    const bool zeroes = is_all_zeroes(sysfs::text(folder / "md/uuid"));
    if (!zeroes && sysfs::text(folder / "md/metadata_version") != "none") return by_kernel;
    Fingerprint found = fingerprint_by_mdadm(folder);
    if (found.key.empty()) found = fingerprint_by_members(folder);
    found.earlier_key = by_kernel.key;
    found.earlier_key_is_ambiguous = zeroes;
    return found;
}

/// The UUID of a LUKS volume comes from its header.
Fingerprint fingerprint_mapping(const sysfs::Path& folder, const Fingerprint& by_uuid) {
    if (!by_uuid.key.starts_with("dm:CRYPT-")) return by_uuid;
    const std::vector<sysfs::Path> below = sysfs::entries(folder / "slaves");
    return below.size() == 1 ? on_top_of(by_uuid, fingerprint_lower_device(sysfs::resolve(below[0])))
                             : by_uuid;
}

/// The key is empty where the disk has no name of its own.
Fingerprint fingerprint_whole_disk(const sysfs::Path& folder,
                                   FileFingerprinter of_backing_file = fingerprint_file_at) {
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
        Fingerprint found{fmt::format("{}:{}", attribute.kind, printable(value)),
                          fmt::format("{} {}", attribute.description, quote(value))};
        if (found.key.starts_with("md:")) return fingerprint_array(folder, found);
        if (found.key.starts_with("dm:")) return fingerprint_mapping(folder, found);
        return found;
    }
    return fingerprint_loop(folder, of_backing_file);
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
    const std::string name = uuid.empty() ? std::to_string(number) : uuid;
    Fingerprint found = prefixed("partition:" + name + ":", "partition " + name + " of ", disk);
    if (disk.key.empty()) {
        found.key = uuid.empty() ? "" : "partition:" + uuid;
        found.description = "the partition with UUID " + uuid;
    }
    return found;
}

std::string unpadded(std::string_view field) {
    return printable(boost::trim_copy(std::string(field)));
}

std::string ssd_key_of(const sysfs::Path& folder) {
    const uint64_t nsid = sysfs::number(folder / "nsid");
    if (!nsid) return {};
    const std::string wwid = sysfs::text(folder / "wwid");
    return fingerprint_ssd(sysfs::text(folder / "device/model"), sysfs::text(folder / "device/serial"), nsid,
                           wwid.starts_with("nvme.") ? "" : wwid)
        .key;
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

Fingerprint fingerprint_open_file(int descriptor, const std::string& path) {
    struct statx status {};
    statx(descriptor, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);  // else it goes by path
    const Fingerprint file = fingerprint_file(status, path);
    return is_path_based(file) ? file : on_top_of(file, fingerprint_filesystem(descriptor));
}

Fingerprint fingerprint_lower_device(const sysfs::Path& folder) {
    // The search stops at a loop device's file, whose path can lead back into the filesystem on that device.
    Fingerprint disk = fingerprint_whole_disk(sysfs::whole_disk(folder), fingerprint_inode_at);
    if (disk.key.empty() || !sysfs::is_partition(folder)) return disk;
    // Uses the start sector: reading the UUID needs access to the disk, and fdisk can renumber partitions.
    const uint64_t start = sysfs::number(folder / "start");
    return prefixed(fmt::format("sector:{}:", start), fmt::format("the partition at sector {} of ", start),
                    disk);
}

Fingerprint fingerprint_device(const sysfs::Path& folder, const std::string& path) {
    Fingerprint found =
        sysfs::is_partition(folder) ? fingerprint_partition(folder) : fingerprint_whole_disk(folder);
    found.ssd_key = ssd_key_of(folder);
    if (!found.key.empty()) return found;

    const std::string mapper_name = sysfs::text(folder / "dm/name");
    const std::string name = mapper_name.empty() ? path : "/dev/mapper/" + mapper_name;
    const std::string link = volume_link(name);
    Fingerprint by_path = fingerprint_path(link.empty() ? name : link);
    by_path.earlier_key = link.empty() ? found.earlier_key : fingerprint_path(name).key;
    by_path.earlier_key_is_ambiguous = true;
    return by_path;
}

Fingerprint fingerprint_at(const std::string& path) {
    const dev_t device = sysfs::device_at(path);
    return device ? fingerprint_device(sysfs::folder_of(device), path) : fingerprint_file_at(path);
}

Fingerprint fingerprint_ssd(std::string_view model, std::string_view serial, uint32_t nsid,
                            std::string_view identifier) {
    return {fmt::format("nvme:{}:{}:{}@{}", unpadded(serial), unpadded(model), nsid, identifier),
            fmt::format("namespace {}{} of the {} with serial number {}", nsid,
                        identifier.empty() ? "" : fmt::format(" ({})", identifier), quote(unpadded(model)),
                        quote(unpadded(serial)))};
}

bool is_same_serial(std::string_view one, std::string_view other) {
    return unpadded(one) == unpadded(other);
}

bool is_ssd_key(std::string_view ssd_key, std::string_view key) {
    return ssd_key.ends_with('@') ? key.starts_with(ssd_key) : !key.empty() && key == ssd_key;
}

bool is_path_based(const Fingerprint& fingerprint) {
    return fingerprint.key.starts_with(path_kind);
}

}  // namespace nvmeofd::storage
