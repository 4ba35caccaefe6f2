#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace nvmeofd::selftest {

struct Options {
    std::vector<std::string> addresses;  ///< by default, one of each active RDMA port
    std::vector<std::string> providers;  ///< by default, all that each device supports
    /// Of each measurement; other checks scale with it.
    std::chrono::milliseconds duration = std::chrono::seconds(1);
    std::chrono::milliseconds timeout = std::chrono::seconds(10);  ///< for each step and command
    bool json = false;
};

}  // namespace nvmeofd::selftest
