// Checks of the configured disks: access, stable paths and persistent storage.

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/storage/place.hpp"
#include "core/storage/sysfs.hpp"
#include "ctl/doctor/checks.hpp"
#include "ctl/doctor/subprocess.hpp"

namespace nvmeofd::doctor {
namespace {

const Daemon::Disk* held_by_daemon(const Scan& scan, const std::string& path) {
    return scan.daemon ? config::find_by(scan.daemon->disks, &Daemon::Disk::path, path) : nullptr;
}

void report_daemon_view(Scan& scan, const config::Namespace& configured, const Daemon::Disk& disk) {
    const std::string path = shell_word(disk.path);
    if (disk.state == "online") {
        scan.ok("disk", disk.path + " is online");
    } else if (disk.state == "disabled") {
        scan.note("disk", disk.path + " is disabled",
                  fmt::format("run `nvmeofctl enable {}` to serve it again", path));
    } else if (disk.state == "wrong_disk") {
        scan.error("disk", disk.problem,
                   fmt::format("correct the path, or run `nvmeofctl adopt {}` with --keep-identity or "
                               "--new-identity",
                               path));
    } else {
        // Outside the service's sandbox we can see which process holds a disk.
        const auto own_view = disk.state == "waiting" ? scan.machine.disk_problem(configured) : std::nullopt;
        scan.error("disk", own_view.value_or(disk.problem),
                   "remove that cause; the disk then joins by itself");
    }
}

void check_access(Scan& scan, const config::Namespace& disk) {
    if (const Daemon::Disk* held = held_by_daemon(scan, disk.path))
        return report_daemon_view(scan, disk, *held);
    const std::filesystem::path path = disk.path;
    if (disk.size && !scan.exists(path) && scan.exists(path.parent_path()) &&
        !storage::is_under_dev(scan.locate(path))) {
        return scan.note("disk", disk.path + " is absent, and is created if it was never served",
                         "if it was, mount its filesystem or restore it");
    }
    if (const std::optional<std::string> problem = scan.machine.disk_problem(disk)) {
        return scan.error("disk", *problem,
                          fmt::format("remove that cause, or correct {}", disk.origin.text()));
    }
    scan.ok("disk", disk.path + " can be opened and read");
}

/// Whether the kernel hands out this name in order of discovery.
bool is_order_dependent(const std::filesystem::path& path) {
    if (path.parent_path() != "/dev") return false;
    const std::string name = path.filename();
    const auto prefixes = {"sd", "vd",   "xvd", "hd",  "nvme", "dm-",
                           "md", "loop", "nbd", "rbd", "zd",   "mmcblk"};
    return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

void check_name(Scan& scan, const config::Namespace& disk) {
    if (!is_order_dependent(disk.path)) return;
    const std::string better = scan.machine.stable_path(disk.path);
    scan.warning(
        "path", disk.path + " may name another disk after a reboot",
        fmt::format("in {}, use {}", disk.origin.text(),
                    better == disk.path ? "a name under /dev/disk/by-id, or one from a udev rule" : better));
}

/// Of an NVMe SSD, or a partition of one.
void check_poll_queues(Scan& scan, const config::Namespace& disk) {
    namespace sysfs = storage::sysfs;
    const std::string name = sysfs::resolve(scan.locate(disk.path)).filename();
    const sysfs::Path folder = sysfs::whole_disk(sysfs::resolve(scan.locate("/sys/class/block/" + name)));
    // With native multipath, the device is a subsystem, which has a link to each of its controllers.
    std::vector<sysfs::Path> controllers = sysfs::entries(folder / "device");
    controllers.push_back(folder / "device");
    const auto is_local = [](const sysfs::Path& path) { return sysfs::text(path / "transport") == "pcie"; };
    if (std::ranges::none_of(controllers, is_local)) return;
    if (sysfs::number(folder / "queue/io_poll")) return scan.ok("polling", disk.path + " has poll queues");
    scan.note(
        "polling",
        disk.path + " has no poll queues, which save a quarter of the instructions when it is busy",
        "put `options nvme poll_queues=N`, with N the number of pollers, in /etc/modprobe.d/nvme.conf, run "
        "`update-initramfs -u` or `dracut -f`, and reboot");
}

void check_memory(Scan& scan, const config::Namespace& disk) {
    const auto look = [&] { return storage::is_in_memory(scan.locate(disk.path)) ? "memory" : ""; };
    try {
        if (with_timeout(disk.path, disk_timeout, look).empty()) return;
        scan.warning("memory", disk.path + " is on a filesystem in memory, and will be lost at the next boot",
                     R"(move it to a disk, or use the type "ram" if that is meant)");
    } catch (const Error& error) {
        scan.warning("disk", error.what(), "see the kernel's log");
    }
}

void check_ssd(Scan& scan, const config::Namespace& disk) {
    const std::string name = disk.ssd.text();
    if (const Daemon::Disk* held = held_by_daemon(scan, name)) return report_daemon_view(scan, disk, *held);
    if (const std::optional<std::string> problem = scan.machine.disk_problem(disk))
        return scan.error("disk", *problem,
                          fmt::format("remove that cause, or correct {}", disk.origin.text()));
    scan.ok("disk", fmt::format("the SSD at {} is taken from the kernel", name));
}

}  // namespace

void check_disks(Scan& scan) {
    for (const config::Subsystem& subsystem : scan.config.subsystems) {
        for (const config::Namespace& disk : subsystem.namespaces) {
            if (disk.type == config::NamespaceType::nvme) check_ssd(scan, disk);
        }
    }
    std::vector<const config::Namespace*> block_devices;
    for (const config::Namespace* disk : scan.disks()) {
        check_access(scan, *disk);
        if (disk->type == config::NamespaceType::file) check_memory(scan, *disk);
        if (disk->type != config::NamespaceType::block) continue;
        check_name(scan, *disk);
        check_poll_queues(scan, *disk);
        block_devices.push_back(disk);
    }
    if (!block_devices.empty()) check_claims(scan, block_devices);
    check_thin_pools(scan);
}

}  // namespace nvmeofd::doctor
