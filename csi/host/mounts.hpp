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
    dev_t device = 0;   ///< the filesystem's, or that of the device node that is bound there while it exists
    std::string type;   ///< empty for a device node
    std::string flags;  ///< such as "rw,noexec"
    bool read_only = false;
    bool is_whole = true;  ///< false for a folder within the filesystem, as a pod's subPath is
};

/// It touches no filesystem on a volume, as that may hang.
std::vector<Mount> list_mounts();
std::optional<Mount> mount_at(const std::filesystem::path& path);

/// An empty `type` binds `source`. An Error never holds the `options`, which may be secret.
void mount(const std::string& source, const std::filesystem::path& path, const std::string& type,
           const std::vector<std::string>& options);

/// Does nothing if nothing is mounted there.
void unmount(const std::filesystem::path& path);

}  // namespace nvmeofd::csi
