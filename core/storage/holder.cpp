#include "core/storage/holder.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <optional>
#include <sstream>

#include "core/error.hpp"
#include "core/storage/sysfs.hpp"
#include "core/text.hpp"

namespace nvmeofd::storage {
namespace {

struct Holder {
    std::string state;  ///< completes "it is ..."
    std::string remedy;
};
using MaybeHolder = std::optional<Holder>;

[[noreturn]] void throw_busy(const std::string& subject, const Holder& holder) {
    throw Error(fmt::format("{} is {}; {}", subject, holder.state, holder.remedy), EBUSY);
}

/// The fields of a line of /proc/swaps or mountinfo, where a blank in a name is written \040.
std::vector<std::string> split_proc_line(const std::string& line) {
    std::vector<std::string> fields;
    std::istringstream stream(line);
    for (std::string field; stream >> field;) {
        for (size_t at = field.find('\\'); at != std::string::npos; at = field.find('\\', at + 1)) {
            field.replace(at, 4, 1,
                          static_cast<char>(std::strtol(field.substr(at + 1, 3).c_str(), nullptr, 8)));
        }
        fields.push_back(field);
    }
    return fields;
}

MaybeHolder find_mount(const sysfs::Path& folder) {
    const std::string number = sysfs::text(folder / "dev");
    for (const std::string& line : sysfs::lines("/proc/self/mountinfo")) {
        const std::vector<std::string> fields = split_proc_line(line);
        if (fields.size() < 10) continue;
        // Btrfs makes up a device number, so the source is compared too.
        const std::string& source = fields[fields.size() - 2];
        if (fields[2] == number ||
            (source.starts_with("/dev/") && sysfs::resolve(source) == sysfs::node_of(folder))) {
            return Holder{fmt::format("mounted on {}", quote(fields[4])), "unmount it first"};
        }
    }
    return std::nullopt;
}

MaybeHolder find_stacked_device(const sysfs::Path& folder) {
    const std::vector<sysfs::Path> holders = sysfs::entries(folder / "holders");
    if (holders.empty()) return std::nullopt;
    const sysfs::Path& holder = holders.front();
    const std::string name = sysfs::text(holder / "dm/name");
    if (sysfs::text(holder / "dm/uuid").starts_with("LVM-")) {
        return Holder{fmt::format("held by the LVM volume {}", quote(name)),
                      "export that volume instead, or deactivate its group (vgchange -an); if the volume "
                      "belongs to a host, hide this disk from LVM with global_filter in lvm.conf"};
    }
    if (!name.empty()) {
        return Holder{fmt::format("held by the device-mapper device {}", quote(name)),
                      "export that device instead, or remove it (dmsetup remove)"};
    }
    const std::string node = quote(sysfs::node_of(holder).string());
    if (!sysfs::text(holder / "md/level").empty()) {
        return Holder{"a member of the md array " + node,
                      "export the array instead, or stop it (mdadm --stop)"};
    }
    return Holder{"held by " + node, "export that device instead, or remove it"};
}

MaybeHolder find_swap(const sysfs::Path& resolved) {
    for (const std::string& line : sysfs::lines("/proc/swaps")) {
        const std::vector<std::string> fields = split_proc_line(line);
        if (!fields.empty() && fields[0] == resolved)
            return Holder{"in use as swap", "run swapoff on it first"};
    }
    return std::nullopt;
}

MaybeHolder find_loop(const sysfs::Path& resolved) {
    for (const sysfs::Path& folder : sysfs::entries("/sys/block")) {
        if (!folder.filename().string().starts_with("loop")) continue;
        if (sysfs::text(folder / "loop/backing_file") != resolved) continue;
        return Holder{fmt::format("attached to the loop device {}", sysfs::node_of(folder).string()),
                      "export that device instead, or detach it (losetup -d)"};
    }
    return std::nullopt;
}

MaybeHolder find_nvmet(const sysfs::Path& resolved) {
    for (const sysfs::Path& subsystem : sysfs::entries("/sys/kernel/config/nvmet/subsystems")) {
        for (const sysfs::Path& space : sysfs::entries(subsystem / "namespaces")) {
            if (sysfs::number(space / "enable") == 0) continue;
            const sysfs::Path exported = sysfs::text(space / "device_path");
            // Only names under /dev are followed: another file's filesystem may be hung.
            if ((exported.string().starts_with("/dev/") ? sysfs::resolve(exported) : exported) != resolved)
                continue;
            return Holder{fmt::format("exported by the kernel's nvmet, as namespace {} of {}",
                                      space.filename().string(), quote(subsystem.filename().string())),
                          "disable it there first"};
        }
    }
    return std::nullopt;
}

/// Compares the links' text, as following them could hang on somebody else's filesystem.
MaybeHolder find_process(const sysfs::Path& resolved, pid_t ignored = 0) {
    for (const sysfs::Path& process : sysfs::entries("/proc")) {
        const long id = std::strtol(process.filename().c_str(), nullptr, 10);
        if (id <= 0 || id == ignored) continue;
        for (const sysfs::Path& descriptor : sysfs::entries(process / "fd")) {
            std::error_code error;
            if (std::filesystem::read_symlink(descriptor, error) != resolved || error) continue;
            if (id == getpid()) {
                return Holder{"already exported by this process",
                              "give it to one namespace only, or wait until the earlier one has closed it"};
            }
            return Holder{fmt::format("in use by process {} ({})", id, quote(sysfs::text(process / "comm"))),
                          "stop that process, or wait for it to end"};
        }
    }
    return std::nullopt;
}

MaybeHolder find_device_holder(const sysfs::Path& folder) {
    if (MaybeHolder holder = find_mount(folder)) return holder;
    if (MaybeHolder holder = find_stacked_device(folder)) return holder;
    if (MaybeHolder holder = find_swap(sysfs::node_of(folder))) return holder;
    return find_process(sysfs::node_of(folder));
}

/// An exclusive open of a partition blocks one of its disk, and the other way round.
std::vector<sysfs::Path> overlapping_devices(const sysfs::Path& folder) {
    if (sysfs::is_partition(folder)) return {folder.parent_path()};
    std::vector<sysfs::Path> partitions = sysfs::entries(folder);
    std::erase_if(partitions, [](const sysfs::Path& entry) { return !sysfs::is_partition(entry); });
    return partitions;
}

}  // namespace

void throw_device_held(const std::string& path) {
    const sysfs::Path folder = sysfs::folder_of(sysfs::device_at(path));
    if (const MaybeHolder holder = find_device_holder(folder)) throw_busy(quote(path), *holder);
    for (const sysfs::Path& other : overlapping_devices(folder)) {
        if (const MaybeHolder holder = find_device_holder(other)) {
            throw_busy(fmt::format("{} overlaps {}, which", quote(path), sysfs::node_of(other).string()),
                       *holder);
        }
    }
    throw_busy(quote(path),
               {"held by something that cannot be seen from here, such as another user's process, "
                "a mount in a container, ZFS or an iSCSI target",
                "look for it with lsblk and fuser -v, and release it"});
}

void throw_file_locked(const std::string& path) {
    const Holder unseen{"locked by another process", "look for it with lslocks or fuser -v, and stop it"};
    throw_busy(quote(path), find_process(sysfs::resolve(path)).value_or(unseen));
}

void check_kernel_is_not_using(const std::string& path) {
    const sysfs::Path resolved = sysfs::resolve(path);
    if (resolved.empty()) return;
    for (const auto find : {find_swap, find_loop, find_nvmet}) {
        if (const MaybeHolder holder = find(resolved)) throw_busy(quote(path), *holder);
    }
}

void check_no_process_has(const std::string& path) {
    if (const MaybeHolder holder = find_process(path, getpid())) throw_busy(quote(path), *holder);
}

}  // namespace nvmeofd::storage
