#pragma once

#include "config/model.hpp"

namespace nvmeofd::config {

/// One KEY=VALUE of `nvmeofctl set`.
struct Setting {
    std::string key;                   ///< with a dot before a key within it: "qos.iops"
    std::optional<std::string> value;  ///< nothing restores the default
};

using Settings = std::vector<Setting>;

// Each changes `entry` as the same edit of a file would, and returns the mistakes. If there are any, `entry`
// stays as it is. A list is items between commas. A list or an object may also be JSON.

std::vector<std::string> apply_settings(Listener& entry, const Settings& settings);
std::vector<std::string> apply_settings(Host& entry, const Settings& settings);
std::vector<std::string> apply_settings(Namespace& entry, const Settings& settings);
std::vector<std::string> apply_settings(Subsystem& entry, const Settings& settings);

}  // namespace nvmeofd::config
