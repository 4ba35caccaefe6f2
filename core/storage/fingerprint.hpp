#pragma once

#include <sys/stat.h>

#include <string>

#include "core/storage/open.hpp"
#include "core/storage/sysfs.hpp"

/// Keys are stored in the state directory, so their form must never change. None depends on udev,
/// which may not have seen the disk yet.
namespace nvmeofd::storage {

/// `status` was asked for STATX_INO and STATX_BTIME.
Fingerprint fingerprint_file(const struct statx& status, const std::string& path);

/// `folder` is the device's in sysfs. Throws Error when a partition table cannot be read.
Fingerprint fingerprint_device(const sysfs::Path& folder, const std::string& path);

/// The identifier of partition `number`, counted from 1, in the GPT or MBR of an open disk, written as
/// blkid writes PARTUUID. Empty if it has none. Throws Error.
std::string partition_uuid(int disk, uint32_t block_size, uint64_t number);

}  // namespace nvmeofd::storage
