#pragma once

#include <spdlog/common.h>

#include "core/log.hpp"

/// The format of all spdlog loggers. It is not in log.hpp, to keep spdlog out of most files.
namespace nvmeofd::log {

inline constexpr const char* line_pattern = "%Y-%m-%d %T.%e %l: %v";

constexpr spdlog::level::level_enum to_spdlog(Level level) {
    return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}
static_assert(to_spdlog(Level::error) == spdlog::level::err);

}  // namespace nvmeofd::log
