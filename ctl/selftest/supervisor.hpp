#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "core/clock.hpp"

namespace nvmeofd::selftest {

/// Carries one line, without its end.
using LineHandler = std::function<void(const std::string&)>;

using Work = std::function<void(const std::filesystem::path& scratch, const LineHandler& send)>;

/// Runs `work` in a child process, with an empty folder of its own, and passes what it sends to `take`.
///
/// Returns why it did not finish, if so: it crashed, it sent nothing for `timeout`, or a signal told this
/// process to end. In any case its processes have been ended and the folder removed. Throws Error.
std::optional<std::string> supervise(const Work& work, const LineHandler& take, Duration timeout);

}  // namespace nvmeofd::selftest
