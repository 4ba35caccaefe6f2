#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace nvmeofd::doctor {

/// Returns what `work` returns. Throws Error with the message of what it throws, or saying that
/// `subject` did not answer in time. It runs in a child process, because a thread that waits for a
/// hung disk would keep ours from exiting.
std::string with_patience(const std::string& subject, std::chrono::seconds patience,
                          const std::function<std::string()>& work);

}  // namespace nvmeofd::doctor
