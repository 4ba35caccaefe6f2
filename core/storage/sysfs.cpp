#include "core/storage/sysfs.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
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

bool only_passes_on(const Path& folder) {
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
        return std::ranges::all_of(entries(disk / "slaves"),
                                   [](const Path& link) { return only_passes_on(resolve(link)); });
    }
    return has_queues();
}

Path node_of(const Path& folder) {
    std::string name = folder.filename();
    std::replace(name.begin(), name.end(), '!', '/');
    return "/dev/" + name;
}

}  // namespace nvmeofd::storage::sysfs
