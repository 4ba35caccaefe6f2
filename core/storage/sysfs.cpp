#include "core/storage/sysfs.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <fstream>

namespace nvmeofd::storage::sysfs {

std::vector<std::string> lines(const Path& file) {
    std::vector<std::string> all;
    std::ifstream stream(file);
    for (std::string line; std::getline(stream, line);) all.push_back(line);
    return all;
}

std::string text(const Path& file) {
    const std::vector<std::string> all = lines(file);
    if (all.empty()) return {};
    const std::string& line = all.front();
    const size_t first = line.find_first_not_of(" \t");
    return first == std::string::npos ? "" : line.substr(first, line.find_last_not_of(" \t") - first + 1);
}

uint64_t number(const Path& file) {
    return std::strtoull(text(file).c_str(), nullptr, 10);
}

std::vector<Path> entries(const Path& folder) {
    std::vector<Path> all;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
        all.push_back(entry->path());
    }
    std::sort(all.begin(), all.end());
    return all;
}

Path resolve(const Path& path) {
    std::error_code ignored;
    return std::filesystem::canonical(path, ignored);
}

dev_t device_at(const Path& path) {
    struct stat status {};
    return stat(path.c_str(), &status) == 0 && S_ISBLK(status.st_mode) ? status.st_rdev : 0;
}

Path folder_of(dev_t device) {
    // Left unresolved where /sys is absent, so that nothing is ever read from a relative path.
    const Path link = fmt::format("/sys/dev/block/{}:{}", major(device), minor(device));
    const Path folder = resolve(link);
    return folder.empty() ? link : folder;
}

bool is_partition(const Path& folder) {
    return number(folder / "partition") != 0;
}

Path whole_disk(const Path& folder) {
    return is_partition(folder) ? folder.parent_path() : folder;
}

bool is_passthrough(const Path& folder) {
    const Path disk = whole_disk(folder);
    const std::string name = disk.filename();
    std::error_code absent;
    // A multipath NVMe namespace has no queues of its own. NBD has, but sends on the caller's thread.
    const auto has_queues = [&] {
        return name.starts_with("nvme") || (!name.starts_with("nbd") && exists(disk / "mq", absent));
    };
    if (!name.starts_with("dm-") && !name.starts_with("md")) return has_queues();

    const std::string label = text(disk / "dm/name");
    // LVM builds RAID, integrity and VDO on hidden volumes with these names.
    if (label.find("_rimage_") != std::string::npos || label.ends_with("_vdata")) return false;
    const std::string volume = text(disk / "dm/uuid");
    const std::string level = text(disk / "md/level");
    if (volume.starts_with("LVM-") || volume.starts_with("mpath-") || level == "raid0" || level == "raid1" ||
        level == "raid10") {
        return std::ranges::all_of(entries(disk / "slaves"), is_passthrough, resolve);
    }
    return has_queues();
}

// md claims REQ_NOWAIT support, but waits for its superblock at the first write after a pause. NBD and MMC
// run the request on the submitter's thread. Device-mapper claims support only if all its targets have it,
// and otherwise the kernel refuses the attempt, but it trusts the claims of the devices below.
bool submits_without_blocking(const Path& folder) {
    const Path disk = whole_disk(folder);
    const std::string name = disk.filename();
    if (name.starts_with("dm-"))
        return std::ranges::all_of(entries(disk / "slaves"), submits_without_blocking, resolve);
    constexpr std::array drivers{"nvme", "sd", "vd", "xvd", "loop", "rbd", "nullb", "ram", "pmem"};
    return std::ranges::any_of(drivers, [&](const char* driver) { return name.starts_with(driver); });
}

bool zeroes_by_unmapping(const Path& folder) {
    const Path disk = whole_disk(folder);
    if (number(disk / "queue/write_zeroes_max_bytes") == 0) return false;
    const std::string name = disk.filename();
    if (name.starts_with("dm-")) {
        const std::vector<Path> slaves = entries(disk / "slaves");
        return !slaves.empty() && std::ranges::all_of(slaves, zeroes_by_unmapping, resolve);
    }
    // SCSI chooses these modes for a thin unit whose unmapped blocks read as zeroes (LBPRZ).
    return name.starts_with("rbd") ||
           std::ranges::any_of(entries(disk / "device/scsi_disk"), [](const Path& unit) {
               return text(unit / "zeroing_mode").ends_with("_unmap");
           });
}

Path node_of(const Path& folder) {
    std::string name = folder.filename();
    std::replace(name.begin(), name.end(), '!', '/');
    return "/dev/" + name;
}

}  // namespace nvmeofd::storage::sysfs
