#pragma once

#include <functional>

#include "config/load.hpp"

/// Converts another target's configuration. Hosts see the same identities and block sizes, and none gains
/// access. The import fails where that cannot be guaranteed.
namespace nvmeofd::config {

struct DiskInfo {
    NamespaceType type;       ///< block or file
    uint32_t block_size = 0;  ///< of a file's filesystem
};

/// Looks at a path on this machine without opening it. Nothing if there is no disk there.
std::optional<DiskInfo> inspect_disk(const std::string& path);

struct ImportOptions {
    /// The device or file behind an SPDK bdev, by the bdev's name: `--map BDEV=PATH`.
    std::map<std::string, std::string> bdev_paths;
    std::function<std::optional<DiskInfo>(const std::string& path)> inspect = inspect_disk;
};

/// Without errors, `config` is valid. Print it with Secrets::reveal.
struct Imported : Loaded {
    std::vector<Problem> left_out;
};

/// From what nvmetcli's `save` or SPDK's `save_config` wrote; it tells which.
Imported import_json(const Source& source, const ImportOptions& options = {});

/// From the kernel's target, whose `root` is normally /sys/kernel/config/nvmet. It only reads.
Imported import_configfs(const std::filesystem::path& root, const ImportOptions& options = {});

}  // namespace nvmeofd::config
