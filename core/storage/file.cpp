#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/storage/blocking_io.hpp"
#include "core/storage/fingerprint.hpp"
#include "core/storage/holder.hpp"
#include "core/storage/kernel_disk.hpp"
#include "core/storage/place.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage {
namespace {

using FileStatus = struct statx;

constexpr uint32_t sector_bytes = 512;
constexpr long zfs_magic = 0x2fc12fc1;

// STATX_DIO_READ_ALIGN and the place of stx_dio_read_offset_align, which headers before Linux 6.14 lack.
constexpr unsigned statx_read_alignment = 0x20000;
constexpr size_t statx_read_alignment_offset = 0xb4;

FileStatus examine_file(int descriptor, const std::string& path) {
    FileStatus status{};
    constexpr unsigned wanted = STATX_BASIC_STATS | STATX_BTIME | STATX_DIOALIGN | statx_read_alignment;
    if (statx(descriptor, "", AT_EMPTY_PATH, wanted, &status) != 0) throw_cannot_open(path, errno);
    return status;
}

bool is_on_filesystem(int descriptor, long magic) {
    struct statfs filesystem {};
    return fstatfs(descriptor, &filesystem) == 0 && filesystem.f_type == magic;
}

/// Hosts treat this as the atomic write unit, so the filesystem's block size is not used. 0 if unknown.
uint32_t physical_block_of(dev_t device) {
    const uint64_t bytes =
        sysfs::number(sysfs::whole_disk(sysfs::folder_of(device)) / "queue/physical_block_size");
    return std::min<uint64_t>(bytes, page_bytes);
}

class FileDisk final : public KernelDisk {
public:
    FileDisk(Traits traits, std::string path, FileDescriptor descriptor, uint32_t smallest_block)
        : KernelDisk(traits, std::move(path), std::move(descriptor)), smallest_block_(smallest_block) {}

    uint64_t present_size() const override {
        FileStatus status{};  // DONT_SYNC: a network filesystem answers from what it has
        statx(descriptor(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &status);
        return status.stx_size;
    }

    Geometry measure() override {
        struct stat held {};
        if (fstat(descriptor(), &held) != 0) {
            if (errno == ENOENT || errno == ESTALE) throw_gone("has been deleted");
            throw_cannot_open(path(), errno);
        }
        // Some FUSE filesystems count no links at all.
        if (held.st_nlink == 0 && !is_at_its_path(held)) throw_gone("has been deleted or replaced");
        const auto unit = static_cast<uint32_t>(held.st_blksize);
        return {.size = static_cast<uint64_t>(held.st_size) / smallest_block_ * smallest_block_,
                .smallest_block = smallest_block_,
                .physical_block = std::max(std::min(unit, physical_block_of(held.st_dev)), smallest_block_),
                .optimal_io = unit > page_bytes ? unit : 0,
                .discard_granularity = unit,
                .read_only = read_only(),
                .discard_zeroes = discard_zeroes()};
    }

    void grow(uint64_t size) override {
        const std::lock_guard lock(growth_mutex_);
        if (read_only() || examine_file(descriptor(), path()).stx_size >= size) return;
        if (TEMP_FAILURE_RETRY(ftruncate(descriptor(), size)) != 0) {
            const int code = errno;
            throw Error(fmt::format("cannot grow {} to {}: {}; choose a size that its filesystem can hold",
                                    quote(path()), format_bytes(size), errno_text(code)),
                        code);
        }
        sync();
    }

private:
    bool is_at_its_path(const struct stat& held) const {
        struct stat named {};
        return stat(path().c_str(), &named) == 0 && named.st_dev == held.st_dev &&
               named.st_ino == held.st_ino;
    }

    int discard(uint64_t offset, uint64_t length) override {
        if (kind() == Kind::memory_file) return release_memory(descriptor(), offset, length);
        return punch_hole(descriptor(), offset, length);
    }

    const uint32_t smallest_block_;
    std::mutex growth_mutex_;
};

/// Gives `temporary` the name `path` unless that is taken. Returns an errno value, or 0.
int publish_file(const std::string& temporary, const std::string& path) {
    if (renameat2(AT_FDCWD, temporary.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0) return 0;
    if (errno != EINVAL && errno != ENOSYS) return errno;
    return link(temporary.c_str(), path.c_str()) == 0 ? 0 : errno;  // NFS and older ZFS
}

/// Returns false if another process created the file first.
bool create_file(const std::string& path, uint64_t size) {
    check_may_create(path);
    const sysfs::Path folder = sysfs::Path(path).has_parent_path() ? sysfs::Path(path).parent_path() : ".";
    const FileDescriptor directory(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!directory) throw_cannot_open(folder, errno);
    std::string temporary = folder / ".nvmeofd-XXXXXX";
    const FileDescriptor file(mkostemp(temporary.data(), O_CLOEXEC));
    if (!file) throw_cannot_open(path, errno);

    const bool sized = ftruncate(file.get(), size) == 0 && fsync(file.get()) == 0;
    const int error = sized ? publish_file(temporary, path) : errno;
    unlink(temporary.c_str());
    if (error == EEXIST) return false;
    if (error != 0) throw_cannot_open(path, error);
    if (fsync(directory.get()) != 0 && errno != EINVAL) throw_cannot_open(folder, errno);
    return true;
}

/// Checks the file type first, because opening a pipe or a tape has side effects.
FileDescriptor open_regular_file(const std::string& path, bool read_only) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) throw_cannot_open(path, errno);
    if (!S_ISREG(status.st_mode)) {
        const char* const remedy =
            S_ISBLK(status.st_mode) ? "serve it with the type \"block\"" : "correct the path";
        throw Error(fmt::format("{} is not a regular file; {}", quote(path), remedy), EINVAL);
    }
    FileDescriptor file(open(path.c_str(), (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NOCTTY));
    if (!file) throw_cannot_open(path, errno);
    return file;
}

/// Takes both kinds of lock, which do not see each other: scripts use flock, and QEMU byte ranges.
bool lock_file(int descriptor, const std::string& path, bool shared) {
    struct flock whole {};
    whole.l_type = shared ? F_RDLCK : F_WRLCK;
    if (fcntl(descriptor, F_OFD_SETLK, &whole) == 0 &&
        flock(descriptor, (shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0) {
        return true;
    }
    const int code = errno;
    if (code == EAGAIN || code == EACCES) return false;
    log::warning("cannot lock {}: {}; make sure that nothing else uses it", quote(path), errno_text(code));
    return true;
}

bool add_open_flag(int descriptor, int flag) {
    return fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | flag) == 0;
}

/// For a file with shared extents, XFS gives its own block as the alignment, though smaller writes still
/// work. The alignment for reads is the real limit.
uint32_t least_direct_transfer(const FileStatus& status) {
    uint32_t for_reads = 0;
    if (status.stx_mask & statx_read_alignment) {
        std::memcpy(&for_reads, reinterpret_cast<const char*>(&status) + statx_read_alignment_offset,
                    sizeof for_reads);
    }
    return for_reads != 0 ? for_reads : status.stx_dio_offset_align;
}

/// Switches to direct I/O if blocks of `block_size` allow it. Returns the least block size then.
uint32_t try_direct(int descriptor, const FileStatus& status, uint32_t block_size) {
    if (is_on_filesystem(descriptor, zfs_magic)) return sector_bytes;  // it goes through its cache anyway
    // Where the filesystem does not say, its first refusal ends direct I/O: see KernelDisk::perform().
    uint32_t needed = sector_bytes;
    if (status.stx_mask & STATX_DIOALIGN) {
        if (status.stx_dio_offset_align == 0 || status.stx_dio_mem_align > page_bytes) return sector_bytes;
        const uint32_t least = least_direct_transfer(status);
        if (least > sector_bytes) needed = std::max<uint32_t>(least, page_bytes);
    }
    const bool fits = needed <= (block_size == 0 ? page_bytes : block_size);
    return fits && add_open_flag(descriptor, O_DIRECT) ? needed : sector_bytes;
}

/// Other filesystems take O_DIRECT too, and then use their cache, or compute checksums.
bool goes_straight_to_a_disk(int descriptor, const FileStatus& status) {
    return (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0 &&
           (is_on_filesystem(descriptor, EXT4_SUPER_MAGIC) ||
            is_on_filesystem(descriptor, XFS_SUPER_MAGIC)) &&
           sysfs::is_passthrough(sysfs::folder_of(makedev(status.stx_dev_major, status.stx_dev_minor)));
}

/// Goes by the filesystem type: a trial would change the file's times, and block on a frozen filesystem.
bool is_known_to_punch_holes(int descriptor) {
    constexpr std::array<long, 7> filesystems{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,  BTRFS_SUPER_MAGIC,
                                              zfs_magic,        F2FS_SUPER_MAGIC, CEPH_SUPER_MAGIC,
                                              TMPFS_MAGIC};
    return std::ranges::any_of(filesystems, [&](long magic) { return is_on_filesystem(descriptor, magic); });
}

/// Asked not to block, a filesystem may still wait for its journal, for an extent map or for room in the
/// device's queue, and on older kernels for a thaw.
KernelDisk::Traits traits_of_file(int descriptor, const FileStatus& status) {
    const bool in_memory = is_on_filesystem(descriptor, TMPFS_MAGIC);
    return {.kind = in_memory ? KernelDisk::Kind::memory_file : KernelDisk::Kind::file,
            .plain = in_memory || goes_straight_to_a_disk(descriptor, status),
            .submission_may_block = !in_memory,
            .discard_zeroes = is_known_to_punch_holes(descriptor)};
}

}  // namespace

OpenedDisk open_file(const std::string& path, const OpenOptions& options) {
    const bool absent = access(path.c_str(), F_OK) != 0 && errno == ENOENT;
    const bool created = absent && options.create_size != 0 && create_file(path, options.create_size);

    FileDescriptor file = open_regular_file(path, options.read_only);
    if (!lock_file(file.get(), path, options.read_only)) {
        file = {};
        throw_file_locked(path);
    }
    if (!options.read_only) check_kernel_is_not_using(path);
    if (is_under_dev(path)) {
        log::warning("{} is a plain file under /dev, and will be lost at the next boot; move it to a disk",
                     quote(path));
    }

    add_open_flag(file.get(), O_NOATIME);  // only its owner may; it saves a journal write now and then
    const FileStatus status = examine_file(file.get(), path);
    const uint32_t smallest_block = try_direct(file.get(), status, options.block_size);
    const KernelDisk::Traits traits = traits_of_file(file.get(), status);
    const bool in_memory = traits.kind == KernelDisk::Kind::memory_file;
    if (in_memory) add_open_flag(file.get(), O_NONBLOCK);  // io_uring then copies inline
    auto disk = std::make_unique<FileDisk>(traits, path, std::move(file), smallest_block);
    const char* const through_filesystem = disk->direct() ? "direct" : "buffered";
    OpenedDisk opened{.geometry = disk->measure(),
                      .fingerprint = fingerprint_open_file(disk->descriptor(), path),
                      .access = in_memory ? "memory" : through_filesystem,
                      .created = created};
    opened.disk = std::move(disk);
    return opened;
}

}  // namespace nvmeofd::storage
