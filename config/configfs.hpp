#pragma once

#include <filesystem>

#include "config/json.hpp"

namespace nvmeofd::config {

/// The kernel target's configfs tree in the shape of nvmetcli's JSON. Throws Error for anything that
/// it cannot read, as that might be a key.
Json read_nvmet_configfs(const std::filesystem::path& root);

}  // namespace nvmeofd::config
