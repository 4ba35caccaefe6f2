// Checks of the configured disks: access, names that last, and LVM's interest in them.

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "daemon/doctor/checks.hpp"
#include "daemon/doctor/shell.hpp"

namespace nvmeofd::doctor {
namespace {

const Daemon::Disk* held_by_daemon(const Examination& exam, const std::string& path) {
    if (!exam.daemon) return nullptr;
    const auto& disks = exam.daemon->disks;
    const auto disk = std::find_if(disks.begin(), disks.end(), [&](auto& each) { return each.path == path; });
    return disk == disks.end() ? nullptr : &*disk;
}

void report_daemon_view(Examination& exam, const config::Namespace& configured, const Daemon::Disk& disk) {
    const std::string path = shell_word(disk.path);
    if (disk.state == "online") {
        exam.ok("disk", disk.path + " is online");
    } else if (disk.state == "disabled") {
        exam.found(Level::note, "disk", disk.path + " is disabled",
                   fmt::format("run `nvmeofctl enable {}` to serve it again", path));
    } else if (disk.state == "wrong_disk") {
        exam.found(Level::error, "disk", disk.problem,
                   fmt::format("correct the path, or run `nvmeofctl adopt {}` with --keep-identity or "
                               "--new-identity",
                               path));
    } else {
        // Outside the service's sandbox we can see which process holds a disk.
        const auto own_view = disk.state == "waiting" ? exam.machine.disk_problem(configured) : std::nullopt;
        exam.found(Level::error, "disk", own_view.value_or(disk.problem),
                   "remove that cause; the disk then joins by itself");
    }
}

void check_access(Examination& exam, const config::Namespace& disk) {
    if (const Daemon::Disk* held = held_by_daemon(exam, disk.path))
        return report_daemon_view(exam, disk, *held);
    const std::filesystem::path path = disk.path;
    if (disk.size && !exam.exists(path) && exam.exists(path.parent_path())) {
        return exam.found(Level::note, "disk",
                          disk.path + " is absent, and is created if it was never served",
                          "if it was, mount its filesystem or restore it");
    }
    if (const std::optional<std::string> problem = exam.machine.disk_problem(disk)) {
        return exam.found(Level::error, "disk", *problem,
                          fmt::format("remove that cause, or correct {}", disk.origin.text()));
    }
    exam.ok("disk", disk.path + " can be opened and read");
}

/// Whether the kernel hands out this name in order of discovery.
bool is_order_dependent(const std::filesystem::path& path) {
    if (path.parent_path() != "/dev") return false;
    const std::string name = path.filename();
    const auto prefixes = {"sd", "vd",   "xvd", "hd",  "nvme", "dm-",
                           "md", "loop", "nbd", "rbd", "zd",   "mmcblk"};
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [&](auto prefix) { return name.starts_with(prefix); });
}

void check_name(Examination& exam, const config::Namespace& disk) {
    if (!is_order_dependent(disk.path)) return;
    const std::string better = exam.machine.stable_path(disk.path);
    exam.found(
        Level::warning, "path", disk.path + " may name another disk after a reboot",
        fmt::format("in {}, use {}", disk.origin.text(),
                    better == disk.path ? "a name under /dev/disk/by-id, or one from a udev rule" : better));
}

/// The kernel's names for a block device and its partitions.
std::vector<std::string> with_partitions(const Examination& exam, const std::string& path) {
    const std::string name = exam.resolve(path).filename();
    const std::string directory = "/sys/class/block/" + name;
    std::vector<std::string> names{name};
    for (const std::string& entry : list_directory(exam.locate(directory))) {
        if (exam.exists(fmt::format("{}/{}/partition", directory, entry))) names.push_back(entry);
    }
    return names;
}

std::vector<std::string> active_volumes(const Examination& exam, const std::vector<std::string>& devices) {
    const std::filesystem::path block = exam.locate("/sys/class/block");
    std::vector<std::string> volumes;
    for (const std::string& device : devices) {
        for (const std::string& holder : list_directory(block / device / "holders")) {
            if (!sysfs::text(block / holder / "dm/uuid").starts_with("LVM-")) continue;
            volumes.push_back(sysfs::text(block / holder / "dm/name"));
        }
    }
    return volumes;
}

std::set<std::string> physical_volume_names(Examination& exam) {
    std::set<std::string> names;
    try {
        for (const std::string& path : exam.machine.physical_volumes()) {
            names.insert(exam.resolve(path).filename());
        }
    } catch (const Error& error) {
        exam.found(Level::warning, "lvm", error.what(),
                   "run `pvs` as root, and see that it lists no exported disk");
    }
    return names;
}

void check_lvm(Examination& exam, const std::vector<const config::Namespace*>& block_devices) {
    const size_t findings_before = exam.findings.size();
    const std::set<std::string> physical_volumes = physical_volume_names(exam);
    for (const config::Namespace* disk : block_devices) {
        const std::vector<std::string> devices = with_partitions(exam, disk->path);
        const std::vector<std::string> volumes = active_volumes(exam, devices);
        const std::string filter = fmt::format(
            R"(add "r|^{}|" to global_filter in /etc/lvm/lvm.conf, and run `update-initramfs -u`)",
            disk->path);
        if (!volumes.empty()) {
            exam.found(Level::error, "lvm",
                       fmt::format("this machine's LVM has activated volumes inside {}: {}", disk->path,
                                   fmt::join(volumes, ", ")),
                       "if they are a host's, release them with `vgchange -an GROUP`, " + filter);
        } else if (std::any_of(devices.begin(), devices.end(),
                               [&](const std::string& name) { return physical_volumes.contains(name); })) {
            exam.found(Level::warning, "lvm",
                       fmt::format("this machine's LVM sees a physical volume inside {}, and may activate it "
                                   "at the next boot",
                                   disk->path),
                       filter);
        }
    }
    if (exam.findings.size() == findings_before) exam.ok("lvm", "this machine's LVM uses no exported disk");
}

}  // namespace

void check_disks(Examination& exam) {
    std::vector<const config::Namespace*> block_devices;
    for (const config::Namespace* disk : exam.disks()) {
        check_access(exam, *disk);
        if (disk->type != config::NamespaceType::block) continue;
        check_name(exam, *disk);
        block_devices.push_back(disk);
    }
    if (!block_devices.empty()) check_lvm(exam, block_devices);
}

}  // namespace nvmeofd::doctor
