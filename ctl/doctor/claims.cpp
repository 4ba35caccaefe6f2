// This machine's LVM, md, ZFS or multipath may claim what a host stores on an exported disk. The daemon's
// exclusive open prevents that while it serves, but at boot udev scans every disk first.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "ctl/doctor/checks.hpp"
#include "ctl/doctor/signatures.hpp"

namespace nvmeofd::doctor {
namespace {

/// The kernel's names for a block device and its partitions.
std::vector<std::string> with_partitions(const Scan& scan, const std::string& path) {
    const std::string name = scan.resolve(path).filename();
    const std::string directory = "/sys/class/block/" + name;
    std::vector<std::string> names{name};
    for (const std::string& entry : list_directory(scan.locate(directory))) {
        if (scan.exists(fmt::format("{}/{}/partition", directory, entry))) names.push_back(entry);
    }
    return names;
}

std::vector<std::string> active_volumes(const Scan& scan, const std::vector<std::string>& devices) {
    const std::filesystem::path block = scan.locate("/sys/class/block");
    std::vector<std::string> volumes;
    for (const std::string& device : devices) {
        for (const std::string& holder : list_directory(block / device / "holders")) {
            if (!sysfs::text(block / holder / "dm/uuid").starts_with("LVM-")) continue;
            volumes.push_back(sysfs::text(block / holder / "dm/name"));
        }
    }
    return volumes;
}

std::set<std::string> physical_volume_names(Scan& scan) {
    std::set<std::string> names;
    try {
        for (const std::string& path : scan.machine.physical_volumes()) {
            names.insert(scan.resolve(path).filename());
        }
    } catch (const Error& error) {
        scan.warning("lvm", error.what(), "run `pvs` as root, and see that it lists no exported disk");
    }
    return names;
}

bool is_installed(const Scan& scan, const std::string& program) {
    return scan.exists("/usr/sbin/" + program) || scan.exists("/sbin/" + program);
}

bool has_line(const Scan& scan, const std::string& file, std::string_view start, std::string_view part) {
    return std::ranges::any_of(sysfs::lines(scan.locate(file)), [&](const std::string& line) {
        const size_t first = line.find_first_not_of(" \t");
        return first != std::string::npos && line[first] != '#' &&
               line.compare(first, start.size(), start) == 0 && line.find(part) != std::string::npos;
    });
}

/// An exported block device, with its kernel names and the signatures on it.
struct ExportedDevice {
    std::string path;
    std::vector<std::string> names;  ///< the kernel's, for it and then for its partitions
    std::vector<Signature> signatures;

    bool holds(std::string_view type) const { return std::ranges::count(signatures, type, &Signature::type); }
};

ExportedDevice inspect_device(Scan& scan, const std::string& path) {
    ExportedDevice device{path, with_partitions(scan, path)};
    try {
        device.signatures = find_signatures(scan.locate(path));
    } catch (const Error& error) {
        scan.warning("disk", error.what(), "see the kernel's log");
    }
    // Nothing reads the partition table inside a partition, or inside a mapping other than multipath's.
    const std::filesystem::path folder = scan.locate("/sys/class/block") / device.names.front();
    if (sysfs::is_partition(folder) ||
        (device.names.front().starts_with("dm-") && !sysfs::text(folder / "dm/uuid").starts_with("mpath-"))) {
        std::erase_if(device.signatures, [](const Signature& each) { return each.first_sector != 0; });
    }
    return device;
}

/// LVM cannot be asked about a partition that the kernel has yet to read.
bool has_unread_physical_volume(const Scan& scan, const ExportedDevice& device) {
    std::set<uint64_t> known{0};
    for (const std::string& name : device.names)
        known.insert(sysfs::number(scan.locate("/sys/class/block") / name / "start"));
    return std::ranges::any_of(device.signatures, [&](const Signature& each) {
        return each.type == "LVM2_member" && !known.contains(each.first_sector);
    });
}

void check_lvm(Scan& scan, const ExportedDevice& device, const std::set<std::string>& physical_volumes) {
    const std::vector<std::string> volumes = active_volumes(scan, device.names);
    const std::string pattern = fmt::format(R"("r|^{}|")", device.path);
    const std::string filter = fmt::format(
        "add {} to global_filter in /etc/lvm/lvm.conf, and run `update-initramfs -u` or `dracut -f`",
        pattern);
    if (!volumes.empty()) {
        scan.error("lvm",
                   fmt::format("this machine's LVM has activated volumes inside {}: {}", device.path,
                               fmt::join(volumes, ", ")),
                   "if they are a host's, release them with `vgchange -an GROUP`, " + filter);
    } else if (std::ranges::any_of(
                   device.names, [&](const std::string& name) { return physical_volumes.contains(name); })) {
        scan.warning("lvm",
                     fmt::format("this machine's LVM sees a physical volume inside {}, and may activate it "
                                 "at the next boot",
                                 device.path),
                     filter);
    } else if (has_unread_physical_volume(scan, device) && is_installed(scan, "lvm") &&
               !has_line(scan, "/etc/lvm/lvm.conf", "", pattern)) {
        scan.warning(
            "lvm",
            fmt::format("a partition of {} holds a physical volume, which this machine's LVM may activate "
                        "at the next boot",
                        device.path),
            filter);
    }
}

void check_md(Scan& scan, const ExportedDevice& device) {
    const bool member = device.holds("linux_raid_member") || device.holds("ddf_raid_member") ||
                        device.holds("isw_raid_member");
    if (!member || !is_installed(scan, "mdadm")) return;
    for (const char* file : {"/etc/mdadm/mdadm.conf", "/etc/mdadm.conf"}) {
        if (has_line(scan, file, "AUTO", "-all")) return;
    }
    scan.warning(
        "md", device.path + " holds a member of an array, which this machine may assemble at the next boot",
        "list this machine's own arrays in /etc/mdadm/mdadm.conf, add the line `AUTO -all`, and run "
        "`update-initramfs -u` or `dracut -f`");
}

void check_zfs(Scan& scan, const ExportedDevice& device) {
    if (!device.holds("zfs_member")) return;
    if (!scan.exists("/etc/systemd/system/zfs-import.target.wants/zfs-import-scan.service")) return;
    scan.warning(
        "zfs", device.path + " holds a member of a ZFS pool, which this machine may import at the next boot",
        "import this machine's own pools through zfs-import-cache, and run `systemctl disable "
        "zfs-import-scan`");
}

/// Multipath selects by device, not by contents. Its udev rule records the result.
void check_multipath(Scan& scan, const ExportedDevice& device) {
    const std::string number = sysfs::text(scan.locate("/sys/class/block") / device.names.front() / "dev");
    if (!has_line(scan, "/run/udev/data/b" + number, "E:DM_MULTIPATH_DEVICE_PATH=1", "")) return;
    scan.warning(
        "multipath",
        "this machine's multipath counts " + device.path + " as a path, and may take it once it is free",
        "export its device under /dev/mapper, or blacklist it in /etc/multipath.conf and run "
        "`update-initramfs -u` or `dracut -f`");
}

}  // namespace

void check_claims(Scan& scan, const std::vector<const config::Namespace*>& block_devices) {
    const std::set<std::string> physical_volumes = physical_volume_names(scan);
    for (const config::Namespace* disk : block_devices) {
        const ExportedDevice device = inspect_device(scan, disk->path);
        check_lvm(scan, device, physical_volumes);
        check_md(scan, device);
        check_zfs(scan, device);
        check_multipath(scan, device);
    }
    if (std::ranges::count(scan.findings, "lvm", &Finding::check) == 0)
        scan.ok("lvm", "this machine's LVM uses no exported disk");
}

}  // namespace nvmeofd::doctor
