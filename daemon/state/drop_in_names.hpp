#pragma once

#include <string>
#include <string_view>

/// The names of the drop-ins that nvmeofctl's commands write. They are the same in every release.
namespace nvmeofd::state {

inline constexpr const char* listeners_drop_in = "nvmeofctl-listeners.json";
inline constexpr const char* denials_drop_in = "nvmeofctl-denied.json";

std::string subsystem_drop_in(std::string_view nqn);

inline bool is_own_drop_in(std::string_view name) {
    return name.starts_with("nvmeofctl-") && name.ends_with(".json");
}

}  // namespace nvmeofd::state
