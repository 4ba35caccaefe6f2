
#include <algorithm>

#include "core/storage/open.hpp"
#include "core/storage/sysfs.hpp"

namespace nvmeofd::storage {
namespace {

/// Whether this is the kernel's own node, whose name depends on the order in which disks were found.
bool is_kernel_name(const sysfs::Path& path, const sysfs::Path& folder) {
    const sysfs::Path parent = sysfs::resolve(path.has_parent_path() ? path.parent_path() : ".");
    return parent / path.filename() == sysfs::node_of(folder) || parent == "/dev/block" ||
           parent == "/dev/disk/by-diskseq";
}

/// Lower is better. World-wide names come first; a physical volume's name is last, as a host can change it.
int rank_of_link(const sysfs::Path& link) {
    const std::string name = link.filename();
    for (const char* unique : {"wwn-", "nvme-eui.", "nvme-uuid.", "md-uuid-"}) {
        if (name.starts_with(unique)) return 0;
    }
    return name.starts_with("lvm-pv-") ? 2 : 1;
}

/// The first link to `device` in or below `folder`, or an empty path.
sysfs::Path find_link_below(const sysfs::Path& folder, dev_t device) {
    for (const sysfs::Path& entry : sysfs::entries(folder)) {
        std::error_code ignored;
        if (sysfs::device_at(entry) == device) return entry;
        if (!is_directory(symlink_status(entry, ignored))) continue;
        if (sysfs::Path link = find_link_below(entry, device); !link.empty()) return link;
    }
    return {};
}

}  // namespace

std::string volume_link(const std::string& path) {
    const dev_t device = sysfs::device_at(path);
    if (device == 0 || !is_kernel_name(path, sysfs::folder_of(device))) return {};
    const sysfs::Path zvol = find_link_below("/dev/zvol", device);
    return zvol.empty() ? find_link_below("/dev/rbd", device) : zvol;
}

std::string stable_path(const std::string& path) {
    const dev_t device = sysfs::device_at(path);
    if (device == 0) return path;
    const sysfs::Path folder = sysfs::folder_of(device);
    if (!is_kernel_name(path, folder)) return path;

    std::string mapped = "/dev/mapper/" + sysfs::text(folder / "dm/name");
    if (sysfs::device_at(mapped) == device) return mapped;
    if (std::string link = volume_link(path); !link.empty()) return link;

    // Not by-uuid or by-label: those come from the contents, which belong to the host.
    for (const char* links_folder : {"/dev/disk/by-id", "/dev/disk/by-partuuid", "/dev/disk/by-path"}) {
        std::vector<sysfs::Path> links = sysfs::entries(links_folder);
        std::erase_if(links, [&](const sysfs::Path& link) { return sysfs::device_at(link) != device; });
        if (!links.empty()) return *std::ranges::min_element(links, {}, rank_of_link);
    }
    return path;
}

}  // namespace nvmeofd::storage
