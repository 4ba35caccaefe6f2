// By default a full thin pool holds writes back for 60 s. Hosts give up after 30, and reset the controller.

#include <fmt/format.h>
#include <sys/stat.h>

#include <sstream>

#include "core/error.hpp"
#include "ctl/doctor/checks.hpp"
#include "ctl/doctor/subprocess.hpp"

namespace nvmeofd::doctor {
namespace {

/// A line for each: "NAME: START LENGTH thin-pool STATUS...".
std::string thin_pool_status() {
    const auto [status, text] = run_system_tool("dmsetup", "dmsetup status --noflush --target thin-pool");
    if (status != 0) throw Error("cannot ask `dmsetup` what the thin pools do when they are full");
    return text;
}

std::set<std::string> queueing_pools() {
    std::istringstream lines(with_timeout("dmsetup", disk_timeout, thin_pool_status));
    std::set<std::string> names;
    for (std::string line; std::getline(lines, line);) {
        if (line.find(" queue_if_no_space") != std::string::npos)
            names.insert(line.substr(0, line.find(": ")));
    }
    return names;
}

/// The folder in sysfs of a block device, or of the one under a file's filesystem. Empty if it is absent.
std::string device_folder(const config::Namespace& disk) {
    return with_timeout(disk.path, disk_timeout, [&]() -> std::string {
        struct stat status {};
        if (stat(disk.path.c_str(), &status) != 0) return {};
        return sysfs::folder_of(S_ISBLK(status.st_mode) ? status.st_rdev : status.st_dev);
    });
}

void find_pools_under(const std::filesystem::path& folder, const std::set<std::string>& pools,
                      std::set<std::filesystem::path>& found) {
    if (pools.contains(sysfs::text(folder / "dm/name"))) found.insert(folder);
    for (const std::filesystem::path& slave : sysfs::entries(sysfs::whole_disk(folder) / "slaves"))
        find_pools_under(sysfs::resolve(slave), pools, found);
}

/// LVM maps GROUP/POOL as GROUP-POOL-tpool, and doubles each hyphen within the two names.
std::string lvm_name_of(const std::string& mapping) {
    std::string name;
    for (size_t at = 0; at < mapping.size(); ++at) {
        if (mapping[at] != '-') {
            name += mapping[at];
        } else if (mapping[at + 1] == '-') {
            name += mapping[at++];
        } else if (name.find('/') == std::string::npos) {
            name += '/';
        } else {
            break;
        }
    }
    return name;
}

void report_pool(Scan& scan, const config::Namespace& disk, const std::filesystem::path& pool) {
    const bool is_lvm = sysfs::text(pool / "dm/uuid").starts_with("LVM-");
    const std::string mapping = sysfs::text(pool / "dm/name");
    const std::string name = shell_word(is_lvm ? lvm_name_of(mapping) : mapping);
    scan.warning(
        "thin_pool",
        fmt::format("when the thin pool {} is full, writes to {} hang until hosts reset the controller", name,
                    disk.path),
        is_lvm ? fmt::format("run `lvchange --errorwhenfull y {}`", name)
               : "add error_if_no_space to the pool's table");
}

}  // namespace

void check_thin_pools(Scan& scan) {
    if (scan.disks().empty() || !scan.exists("/sys/module/dm_thin_pool")) return;
    try {
        const std::set<std::string> pools = queueing_pools();
        if (pools.empty()) return;
        for (const config::Namespace* disk : scan.disks()) {
            const std::string folder = disk->read_only ? "" : device_folder(*disk);
            std::set<std::filesystem::path> found;
            if (!folder.empty()) find_pools_under(folder, pools, found);
            for (const std::filesystem::path& pool : found) report_pool(scan, *disk, pool);
        }
    } catch (const Error& error) {
        scan.warning(
            "thin_pool", error.what(),
            "run `lvs -o +lv_when_full` as root, and see that the pools of exported volumes say \"error\"");
    }
}

}  // namespace nvmeofd::doctor
