#pragma once

#include <sys/stat.h>

#include <string>

#include "core/storage/open.hpp"
#include "core/storage/sysfs.hpp"

/// Keys are stored in the state directory. Where a disk's key changes its form, Fingerprint::earlier_key
/// has the old one. A key holds nothing that an ordinary reboot changes, such as a device's number.
namespace nvmeofd::storage {

/// Identifies a file within its filesystem. `status` must include STATX_INO and STATX_BTIME.
Fingerprint fingerprint_file(const struct statx& status, const std::string& path);

/// Also distinguishes the file from its twin on a copy or snapshot of the filesystem, where possible.
Fingerprint fingerprint_open_file(int descriptor, const std::string& path);

/// Of the file or block device at `path`, without locking it. Throws as fingerprint_device() does.
Fingerprint fingerprint_at(const std::string& path);

/// Of a namespace of an NVMe SSD. `identifier` is its UUID, NGUID or EUI-64 as Linux spells it, or empty.
Fingerprint fingerprint_ssd(std::string_view model, std::string_view serial, uint32_t nsid,
                            std::string_view identifier);

/// Drives pad their serial numbers at either end.
bool is_same_serial(std::string_view one, std::string_view other);

/// Whether `key` is what a Fingerprint::ssd_key stands for. The kernel hides identifiers that it distrusts,
/// and the serial number, the model and the NSID then have to do.
bool is_ssd_key(std::string_view ssd_key, std::string_view key);

bool is_path_based(const Fingerprint& fingerprint);

/// Distinguishes a block device from its copies, using only sysfs. Empty if it has no identifier.
Fingerprint fingerprint_lower_device(const sysfs::Path& folder);

/// `folder` is the device's in sysfs. Throws Error when a partition table cannot be read.
Fingerprint fingerprint_device(const sysfs::Path& folder, const std::string& path);

/// The identifier of partition `number`, counted from 1, in the GPT or MBR of an open disk, written as
/// blkid writes PARTUUID. Empty if it has none. Throws Error.
std::string partition_uuid(int disk, uint32_t block_size, uint64_t number);

}  // namespace nvmeofd::storage
