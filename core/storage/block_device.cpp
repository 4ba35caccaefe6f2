#include <fcntl.h>
#include <fmt/format.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <array>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/random.hpp"
#include "core/storage/blocking_io.hpp"
#include "core/storage/fingerprint.hpp"
#include "core/storage/holder.hpp"
#include "core/storage/kernel_disk.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage {
namespace {

/// Device-mapper inherits poll queues, but completes one polled transfer in each system call, and most of its
/// targets refuse a transfer that must not wait.
bool has_useful_poll_queues(const sysfs::Path& folder) {
    const sysfs::Path disk = sysfs::whole_disk(folder);
    return sysfs::number(disk / "queue/io_poll") != 0 && !disk.filename().native().starts_with("dm-");
}

KernelDisk::Traits traits_of_device(const sysfs::Path& folder) {
    return {.kind = KernelDisk::Kind::block_device,
            .plain = sysfs::is_passthrough(folder),
            .submission_may_block = !sysfs::submits_without_blocking(folder),
            .discard_zeroes = sysfs::zeroes_by_unmapping(folder),
            .has_poll_queues = has_useful_poll_queues(folder)};
}

class BlockDevice final : public KernelDisk {
public:
    BlockDevice(std::string path, FileDescriptor descriptor, dev_t device)
        : KernelDisk(traits_of_device(sysfs::folder_of(device)), std::move(path), std::move(descriptor)),
          device_(device),
          queue_(sysfs::whole_disk(sysfs::folder_of(device)) / "queue"),
          usual_node_(open(this->path().c_str(), O_PATH | O_CLOEXEC)) {}

    uint64_t present_size() const override { return query<uint64_t>(BLKGETSIZE64); }

    Geometry measure() override {
        // A device that has only been renamed is still in sysfs. No other gets its number while it is open.
        if (sysfs::device_at(path()) != device_ && sysfs::text(sysfs::folder_of(device_) / "dev").empty())
            throw_gone("has been removed");
        const uint64_t size = present_size();
        if (size == 0) throw_gone("is empty: it is unplugged, detached or has no medium");
        return {.size = size,
                .smallest_block = query<uint32_t>(BLKSSZGET),
                .physical_block = query<uint32_t>(BLKPBSZGET),
                .optimal_io = query<uint32_t>(BLKIOOPT),
                .discard_granularity = static_cast<uint32_t>(sysfs::number(queue_ / "discard_granularity")),
                .read_only = read_only() || query<int>(BLKROGET) != 0,
                .discard_zeroes = discard_zeroes()};
    }

    bool takes_only_sequential_writes() const { return sysfs::text(queue_ / "zoned") == "host-managed"; }

private:
    template <class Answer>
    Answer query(unsigned long request) const {
        Answer answer = 0;
        return ioctl(descriptor(), request, &answer) == 0 ? answer : 0;
    }

    int discard(uint64_t offset, uint64_t length) override {
        // A device may skip any part of a discard, and Linux hides a refusal. Zeroing is exact.
        if (discard_zeroes()) return punch_hole(descriptor(), offset, length);
        std::array<uint64_t, 2> range{offset, length};
        return ioctl(descriptor(), BLKDISCARD, range.data()) == 0 ? 0 : errno;
    }

    const dev_t device_;
    const sysfs::Path queue_;
    const FileDescriptor usual_node_;  ///< lets fuser and holder.cpp see that this process has the device
};

void check_is_block_device(const std::string& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) throw_cannot_open(path, errno);
    if (S_ISBLK(status.st_mode)) return;
    const char* const remedy =
        S_ISREG(status.st_mode) ? "serve it with the type \"file\"" : "correct the path";
    throw Error(fmt::format("{} is not a block device; {}", quote(path), remedy), ENOTBLK);
}

/// Opens a block device through a node of its own, which has no name by then. That needs CAP_MKNOD and
/// a writable /dev. On failure the result is empty, and errno says why.
///
/// udev watches a disk's usual node with inotify. When a descriptor that was open for writing is closed,
/// udev has the partitions reread and runs its rules on them, and this machine's LVM or md then claims
/// what a host keeps there. The watch is on the inode, so it never sees a disk that was opened through
/// another node, however the process ends.
FileDescriptor open_private_node(dev_t device, int flags) {
    // Under /dev, as the other filesystems that we can write to may be mounted with nodev.
    const std::string name = fmt::format("/dev/.nvmeofd-{:016x}", SystemRandom().make<uint64_t>());
    if (mknod(name.c_str(), S_IFBLK | S_IRUSR | S_IWUSR, device) != 0) return {};
    // The node is unlinked before the disk is opened, because opening can hang.
    const FileDescriptor node(open(name.c_str(), O_PATH | O_CLOEXEC));
    unlink(name.c_str());
    if (!node) return {};
    return FileDescriptor(open(fmt::format("/proc/self/fd/{}", node.get()).c_str(), flags));
}

/// Empty, with errno set, on failure.
FileDescriptor open_exclusively(const std::string& path, bool read_only) {
    const int flags = (read_only ? O_RDONLY : O_RDWR) | O_EXCL | O_DIRECT | O_CLOEXEC;
    const auto by_path = [&] { return FileDescriptor(open(path.c_str(), flags)); };
    // udev ignores readers. And a private node must not give more access than the usual one does.
    if (read_only || faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) != 0) return by_path();

    FileDescriptor descriptor = open_private_node(sysfs::device_at(path), flags);
    const int error = errno;
    if (descriptor || error == EBUSY) return descriptor;
    descriptor = by_path();
    if (descriptor && access("/run/udev/control", F_OK) == 0) {
        log::warning(
            "cannot make a private device node for {}: {}; when the disk is closed, udev scans it, and this "
            "machine may claim what hosts keep on it; give the daemon CAP_MKNOD, and under systemd "
            "\"DeviceAllow=block-* rwm\"",
            quote(path), errno_text(error));
    }
    return descriptor;
}

}  // namespace

void check_block_size(const std::string& name, uint32_t needed, uint32_t wanted) {
    if (needed > page_bytes) {
        throw Error(
            fmt::format("{} has blocks of {} bytes; format it with blocks of 512 or 4096", name, needed),
            EINVAL);
    }
    if (wanted != 0 && wanted < needed) {
        throw Error(fmt::format("{0} has blocks of {1} bytes, so it cannot be served with blocks of {2}; set "
                                "\"block_size\" to {1}",
                                name, needed, wanted),
                    EINVAL);
    }
}

OpenedDisk open_block_device(const std::string& path, const OpenOptions& options) {
    check_is_block_device(path);
    FileDescriptor descriptor = open_exclusively(path, options.read_only);
    if (!descriptor && errno == EBUSY) throw_device_held(path);
    struct stat status {};
    if (!descriptor || fstat(descriptor.get(), &status) != 0) throw_cannot_open(path, errno);
    check_kernel_is_not_using(path);
    // It saves each read a look at the clock. Only the node's owner may set it.
    fcntl(descriptor.get(), F_SETFL, O_DIRECT | O_NOATIME);

    auto device = std::make_unique<BlockDevice>(path, std::move(descriptor), status.st_rdev);
    const Geometry geometry = device->measure();
    check_block_size(quote(path), geometry.smallest_block, options.block_size);
    if (!geometry.read_only && device->takes_only_sequential_writes()) {
        throw Error(fmt::format("{} is a zoned disk that takes only sequential writes; put dm-zoned on top "
                                "and export that",
                                quote(path)),
                    EINVAL);
    }
    return {.disk = std::move(device),
            .geometry = geometry,
            .fingerprint = fingerprint_device(sysfs::folder_of(status.st_rdev), path),
            .access = "direct"};
}

}  // namespace nvmeofd::storage
