#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

/// The mount table is the driver's only state on a node. All of this blocks, and throws Error or a Refusal.
namespace nvmeofd::csi {

struct Mount {
    std::filesystem::path path;
    dev_t device = 0;  ///< the filesystem's, or that of the device node that is bound there while it exists
    std::string type;  ///< empty for a device node
    bool read_only = false;
    bool is_whole = true;  ///< false for a folder within the filesystem, as a pod's subPath is
};

/// It touches no filesystem on a volume, as that may hang.
std::vector<Mount> list_mounts();
std::optional<Mount> mount_at(const std::filesystem::path& path);

/// An Error never holds the `options`, which may be secret.
void mount(const std::string& source, const std::filesystem::path& path, const std::string& type,
           const std::vector<std::string>& options);

/// In one step, as a later change to read-only would not leave the driver's container.
void bind(const std::filesystem::path& source, const std::filesystem::path& path, bool read_only);

/// Writes out the node's cache. Unmounting does not while another mount namespace has a copy of the mount.
void flush(const Mount& mount);

/// Does nothing if nothing is mounted there.
void unmount(const std::filesystem::path& path);

}  // namespace nvmeofd::csi
