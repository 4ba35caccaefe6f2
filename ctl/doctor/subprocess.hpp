#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace nvmeofd::doctor {

/// `text` as one word of a command that we print for someone to paste. The result is printable.
std::string shell_word(std::string_view text);

struct CommandResult {
    int status;  ///< as waitpid() gives it
    std::string output;
};

/// Runs a command line with only /usr/sbin and /sbin in its PATH. Errors call it `name`. Throws Error.
CommandResult run_system_tool(std::string_view name, const std::string& command);

/// The limit for any check that may touch a disk.
inline constexpr std::chrono::seconds disk_timeout{10};

/// Returns what `work` returns. Throws Error with the message of what it throws, or saying that
/// `subject` did not answer in time. It runs in a child process, because a thread that waits for a
/// hung disk would keep ours from exiting.
std::string with_timeout(const std::string& subject, std::chrono::seconds timeout,
                         const std::function<std::string()>& work);

}  // namespace nvmeofd::doctor
