#pragma once

#include "csi/host/fabric.hpp"
#include "csi/host/mounts.hpp"

/// ext4 and XFS on a volume. All of it blocks, and throws Error or a Refusal.
namespace nvmeofd::csi {

/// Returns the type of the device's filesystem, which has to be `wanted` unless that is empty. It makes one
/// only on a device whose first and last MiB it has read as zeroes: a probe that fails finds no filesystem
/// either.
std::string find_or_make_filesystem(const Device& device, const std::string& wanted, bool read_only);

/// Makes a filesystem that is mounted for writing as large as its device.
void grow_filesystem(const Device& device, const Mount& mount);

/// A read-only mount of a device node does not stop writes to the device, and this does.
void set_read_only(const Device& device, bool read_only);
bool is_read_only(const Device& device);

}  // namespace nvmeofd::csi
