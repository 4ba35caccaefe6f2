#include <fcntl.h>
#include <fmt/core.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <array>

#include "core/error.hpp"
#include "core/storage/fingerprint.hpp"
#include "core/storage/holder.hpp"
#include "core/storage/kernel_disk.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage {
namespace {

class BlockDevice final : public KernelDisk {
public:
    BlockDevice(std::string path, FileDescriptor descriptor, dev_t device)
        : KernelDisk(Kind::block_device, std::move(path), std::move(descriptor),
                     sysfs::only_passes_on(sysfs::folder_of(device))),
          device_(device),
          queue_(sysfs::whole_disk(sysfs::folder_of(device)) / "queue") {}

    uint64_t present_size() const override { return ask<uint64_t>(BLKGETSIZE64); }

    Geometry measure() override {
        const dev_t at_path = sysfs::device_at(path());
        if (at_path == 0) throw_gone("has been removed");
        if (at_path != device_) throw_gone("now leads to another device");
        const uint64_t size = present_size();
        if (size == 0) throw_gone("is empty: it is unplugged, detached or has no medium");
        return {.size = size,
                .smallest_block = ask<uint32_t>(BLKSSZGET),
                .physical_block = ask<uint32_t>(BLKPBSZGET),
                .optimal_io = ask<uint32_t>(BLKIOOPT),
                .discard_granularity = static_cast<uint32_t>(sysfs::number(queue_ / "discard_granularity")),
                .read_only = read_only() || ask<int>(BLKROGET) != 0};
    }

    bool takes_only_sequential_writes() const { return sysfs::text(queue_ / "zoned") == "host-managed"; }

private:
    template <class Answer>
    Answer ask(unsigned long request) const {
        Answer answer = 0;
        return ioctl(descriptor(), request, &answer) == 0 ? answer : 0;
    }

    int discard(uint64_t offset, uint64_t length) override {
        std::array<uint64_t, 2> range{offset, length};
        return ioctl(descriptor(), BLKDISCARD, range.data()) == 0 ? 0 : errno;
    }

    const dev_t device_;
    const sysfs::Path queue_;
};

void check_is_block_device(const std::string& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) throw_cannot_open(path, errno);
    if (S_ISBLK(status.st_mode)) return;
    const char* const remedy =
        S_ISREG(status.st_mode) ? "serve it with the type \"file\"" : "correct the path";
    throw Error(fmt::format("{} is not a block device; {}", quote(path), remedy), ENOTBLK);
}

void check_block_size(const std::string& path, uint32_t needed, uint32_t wanted) {
    if (needed > page_bytes) {
        throw Error(fmt::format("{} has blocks of {} bytes; format it with blocks of 512 or 4096",
                                quote(path), needed),
                    EINVAL);
    }
    if (wanted != 0 && wanted < needed) {
        throw Error(fmt::format("{0} has blocks of {1} bytes, so it cannot be served with blocks of {2}; set "
                                "\"block_size\" to {1}",
                                quote(path), needed, wanted),
                    EINVAL);
    }
}

}  // namespace

OpenedDisk open_block_device(const std::string& path, const OpenOptions& options) {
    check_is_block_device(path);
    const int access = options.read_only ? O_RDONLY : O_RDWR;
    FileDescriptor descriptor(open(path.c_str(), access | O_EXCL | O_DIRECT | O_CLOEXEC));
    if (!descriptor && errno == EBUSY) throw_device_held(path);
    struct stat status {};
    if (!descriptor || fstat(descriptor.get(), &status) != 0) throw_cannot_open(path, errno);
    check_kernel_is_not_using(path);

    auto device = std::make_unique<BlockDevice>(path, std::move(descriptor), status.st_rdev);
    const Geometry geometry = device->measure();
    check_block_size(path, geometry.smallest_block, options.block_size);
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
