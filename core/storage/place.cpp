#include "core/storage/place.hpp"

#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "core/error.hpp"
#include "core/storage/sysfs.hpp"
#include "core/text.hpp"

namespace nvmeofd::storage {
namespace {

/// Without symbolic links.
sysfs::Path nearest_existing(const std::string& path) {
    std::error_code ignored;
    for (sysfs::Path place = std::filesystem::absolute(path, ignored); place.has_relative_path();
         place = place.parent_path()) {
        if (sysfs::Path resolved = sysfs::resolve(place); !resolved.empty()) return resolved;
    }
    return "/";
}

}  // namespace

bool is_in_memory(const std::string& path) {
    struct statfs filesystem {};  // devtmpfs gives the number of one of these two
    return statfs(nearest_existing(path).c_str(), &filesystem) == 0 &&
           (filesystem.f_type == TMPFS_MAGIC || filesystem.f_type == RAMFS_MAGIC);
}

bool is_under_dev(const std::string& path) {
    const std::string place = nearest_existing(path);
    struct stat here {};
    struct stat dev {};
    return (place + '/').starts_with("/dev/") && stat(place.c_str(), &here) == 0 && stat("/dev", &dev) == 0 &&
           here.st_dev == dev.st_dev;
}

void check_may_create(const std::string& path) {
    if (!is_under_dev(path)) return;
    throw Error(fmt::format("{} does not exist, and no file is created under /dev, where it would be lost at "
                            "the next boot; make the device first (with lvcreate, say) and export it without "
                            "a size, or give a path on a disk",
                            quote(path)),
                EINVAL);
}

}  // namespace nvmeofd::storage
