#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/file_descriptor.hpp"
#include "core/storage/disk.hpp"

/// Opening disks. All of this can block, so it belongs on a worker. A failure is an Error whose
/// message names the path, the cause and the remedy, and whose code() is
///
///   ENOENT  the disk is absent, and may yet come;
///   EBUSY   someone else holds it, and may yet let go;
///
/// or anything else, for what waiting is unlikely to cure. Disk::measure() throws ENOENT too, once
/// the disk has been unplugged or deleted, but not for a change of its name. It costs a few system calls.
namespace nvmeofd::storage {

/// Identifies a disk across restarts, reboots and renames.
struct Fingerprint {
    /// To store and compare, such as "wwid:naa.5000c500a1b2c3d4". Printable. Empty for RAM and null
    /// disks. It starts with "path:" where the disk offers nothing better.
    std::string key;
    /// For messages, such as "the disk with WWID naa.5000c500a1b2c3d4".
    std::string description;

    /// What release 0.1 stored for this disk, where that is another key.
    std::string earlier_key;
    /// Unrelated disks had that key too, so it takes the same path and size to match it.
    bool earlier_key_is_ambiguous = false;

    /// For an NVMe namespace that the kernel drives, its key under our own driver: see is_ssd_key().
    std::string ssd_key;
};

struct OpenedDisk {
    std::unique_ptr<Disk> disk;
    Geometry geometry;
    Fingerprint fingerprint;
    /// How it is reached, for the log and for status: "direct", "buffered", "vfio", "memory" or "none".
    std::string access;
    /// This call made the disk, so it is blank.
    bool created = false;
};

struct OpenOptions {
    bool read_only = false;
    /// The block size that it will be served with: 512, 4096, or 0 for Geometry::smallest_block.
    /// A block device that needs more is refused; such a file is served through the page cache.
    uint32_t block_size = 0;
    /// Files only: if not 0, an absent file is created with this size, sparse and with mode 0600.
    /// It appears whole or not at all, and is durable on return. Directories are never created, and
    /// nor is a file under /dev.
    uint64_t create_size = 0;
};

/// Refuses a disk that has blocks of `needed` bytes, if those are larger than `wanted`, or than any.
void check_block_size(const std::string& name, uint32_t needed, uint32_t wanted);

/// Holds the device exclusively. A refusal names the holder.
OpenedDisk open_block_device(const std::string& path, const OpenOptions& options = {});

/// Locks the file; only read-only users can share one. An existing file is left exactly as it is:
/// check the fingerprint, then call Disk::grow() with the configured size.
OpenedDisk open_file(const std::string& path, const OpenOptions& options = {});

/// Empty memory for a RAM disk, sealed against shrinking. The contents last as long as any copy of
/// the descriptor, so one that is kept in systemd's store carries them over a restart.
FileDescriptor create_ram(const std::string& name);

/// Serves `memory`, which comes from create_ram() in this process or an earlier one, and grows it
/// to at least `size`. The descriptor is duplicated. Disk::grow() grows it in place while it serves.
OpenedDisk open_ram(const FileDescriptor& memory, uint64_t size);

/// Forgets what is written and reads as zeroes.
OpenedDisk open_null(uint64_t size);

/// The name of a block device that is most likely to survive a reboot: under /dev/mapper or
/// /dev/disk/by-id, for instance. It is `path` itself if that is such a name already, is not a block
/// device, or has no better one. Never throws Error.
std::string stable_path(const std::string& path);

/// Where `path` is the kernel's name for a zvol or a mapped RBD image, the link that udev names after the
/// volume. Else empty. The kernel numbers these devices in the order in which they appear.
std::string volume_link(const std::string& path);

}  // namespace nvmeofd::storage
