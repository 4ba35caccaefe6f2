#include "csi/host/filesystem.hpp"

#include <blkid/blkid.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "core/handle.hpp"
#include "core/mapping.hpp"
#include "core/text.hpp"
#include "core/tool.hpp"
#include "rpc/refusal.hpp"

namespace nvmeofd::csi {
namespace {

[[noreturn]] void refuse_contents(const std::string& message) {
    throw rpc::Refusal(rpc::Refusal::Kind::in_use, message);
}

FileDescriptor open_device(const Device& device, int flags) {
    FileDescriptor file(open(device.path.c_str(), flags | O_CLOEXEC));
    if (!file) throw_errno("cannot open " + device.path);
    return file;
}

/// Filesystems, partition tables and RAID leave their signatures there.
std::array<uint64_t, 2> ends_of(const Device& device) {
    return {0, std::max<uint64_t>(device.size(), MiB) - MiB};
}

bool is_blank(const Device& device) {
    const FileDescriptor file = open_device(device, O_RDONLY | O_DIRECT);
    const Mapping memory(MiB);
    return std::ranges::all_of(ends_of(device), [&](uint64_t offset) {
        const ssize_t count = pread(file.get(), memory.bytes().data(), MiB, static_cast<off_t>(offset));
        if (count != MiB) throw_errno("cannot read " + device.path, count < 0 ? errno : EIO);
        return std::ranges::all_of(memory.bytes(), [](std::byte byte) { return byte == std::byte{}; });
    });
}

/// Empty if it has none, or more than one.
std::string signature_of(const Device& device) {
    const Handle<blkid_struct_probe, blkid_free_probe> probe(
        blkid_new_probe_from_filename(device.path.c_str()));
    const char* type = "";
    const int result = probe ? blkid_do_safeprobe(probe.get()) : -1;
    if (result == -1) throw Error("cannot read " + device.path);
    if (result == 0) blkid_probe_lookup_value(probe.get(), "TYPE", &type, nullptr);
    return type;
}

/// A new volume has nothing to discard. After a failure it is made blank again, so that a repeat can format
/// it.
void format(const Device& device, const std::string& type) {
    try {
        run_tool(type == "xfs" ? std::vector<std::string>{"mkfs.xfs", "-q", "-K", device.path}
                               : std::vector<std::string>{"mkfs.ext4", "-q", "-m0", "-b4096", "-Enodiscard",
                                                          device.path});
    } catch (const Error&) {
        // O_EXCL fails if mkfs did because the device is in use.
        const FileDescriptor file(open(device.path.c_str(), O_WRONLY | O_EXCL | O_CLOEXEC));
        for (const uint64_t offset : ends_of(device)) {
            const std::array<uint64_t, 2> range{offset, MiB};
            if (file) ioctl(file.get(), BLKZEROOUT, range.data());
        }
        throw;
    }
}

/// Linux does not grow an ext4 that is marked as having errors. A clean one is not examined.
void check_ext4(const Device& device) {
    try {
        run_tool({"e2fsck", "-p", device.path});
    } catch (const Error&) {
        // It also fails after a repair, and the second run then finds nothing.
        run_tool({"e2fsck", "-p", device.path});
    }
}

}  // namespace

std::string find_or_make_filesystem(const Device& device, const std::string& wanted, bool read_only) {
    // While it is open, no other volume can get its name and number, even if the node loses this one.
    const FileDescriptor held = open_device(device, O_RDONLY);
    if (is_blank(device)) {
        if (read_only) refuse_contents("the volume is blank, and cannot be formatted while it is read-only");
        std::string type = wanted.empty() ? "ext4" : wanted;
        format(device, type);
        return type;
    }
    std::string found = signature_of(device);
    if (found.empty())
        refuse_contents(
            "the volume holds data but no filesystem, so it is not formatted. If it is of no value, clear it "
            "with `blkdiscard -z`");
    if (wanted.empty() ? found != "ext4" && found != "xfs" : found != wanted)
        refuse_contents(fmt::format("the volume holds {}, and not {}", quote(found),
                                    wanted.empty() ? "ext4 or xfs" : wanted));
    if (found == "ext4" && !read_only) check_ext4(device);
    return found;
}

void grow_filesystem(const Device& device, const Mount& mount) {
    run_tool(mount.type == "xfs" ? std::vector<std::string>{"xfs_growfs", "-d", mount.path}
                                 : std::vector<std::string>{"resize2fs", device.path});
}

bool is_read_only(const Device& device) {
    int value = 0;
    if (ioctl(open_device(device, O_RDONLY).get(), BLKROGET, &value) != 0)
        throw_errno("cannot read the mode of " + device.path);
    return value != 0;
}

void set_read_only(const Device& device, bool read_only) {
    const int value = read_only;
    if (ioctl(open_device(device, O_RDONLY).get(), BLKROSET, &value) != 0)
        throw_errno("cannot set the mode of " + device.path);
}

}  // namespace nvmeofd::csi
