#pragma once

#include <string>

/// Checks on the location of a disk's file, which can block. For a path that does not exist, they use its
/// nearest existing parent folder.
namespace nvmeofd::storage {

/// Whether it is on tmpfs, devtmpfs or ramfs, and so gone at the next boot.
bool is_in_memory(const std::string& path);

/// Whether it is on the filesystem at /dev. One that is mounted below, like /dev/shm, does not count.
bool is_under_dev(const std::string& path);

/// Throws Error with EINVAL where no file is ever created. A path under /dev means a device that is
/// absent or misspelled.
void check_may_create(const std::string& path);

}  // namespace nvmeofd::storage
