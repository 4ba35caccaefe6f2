#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

/// Reading what the kernel says of its disks. Whatever is missing or unreadable comes back empty.
namespace nvmeofd::storage::sysfs {

using Path = std::filesystem::path;

std::vector<std::string> lines(const Path& file);

/// The first line, without the blanks around it.
std::string text(const Path& file);
uint64_t number(const Path& file);

/// Sorted.
std::vector<Path> entries(const Path& folder);

/// Without symbolic links.
Path resolve(const Path& path);

/// The block device that `path` leads to, or 0.
dev_t device_at(const Path& path);

/// A block device's folder. A partition's is inside that of its disk.
Path folder_of(dev_t device);

bool is_partition(const Path& folder);

/// The folder of the disk that a partition is on, or else `folder` itself.
Path whole_disk(const Path& folder);

/// Whether a device is known to only queue requests for a driver, or to map them onto devices that do.
bool is_passthrough(const Path& folder);

/// Whether a device, and every device under it, is known to honour a request not to block.
bool submits_without_blocking(const Path& folder);

/// Whether a device frees the space of a range that it is asked to zero.
bool zeroes_by_unmapping(const Path& folder);

/// The device's node under /dev, by the kernel's name for it.
Path node_of(const Path& folder);

}  // namespace nvmeofd::storage::sysfs
