#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

/// Below the 10 s that the manual promises, and a third of the time after which Linux gives up on a command.
inline constexpr std::chrono::milliseconds longest_write_pause(9500);

/// Stops all writes to some volumes while the volume service copies them. A pause ends by itself, so a
/// service that hangs or dies cannot stop hosts for long. It does not use the ChangeQueue.
class WritePauses {
public:
    explicit WritePauses(const Exports& exports) : exports_(exports) {}

    /// Returns the pause's name, once the disks hold every acknowledged write and no other can land.
    Async<std::string> begin(const std::vector<std::string>& subsystems);

    /// Returns whether the pause has lasted until now.
    bool end(const std::string& name) { return pauses_.erase(name) != 0; }
    void end_all() { pauses_.clear(); }

private:
    const Exports& exports_;
    std::map<std::string, std::vector<std::unique_ptr<target::WritePause>>> pauses_;
};

}  // namespace nvmeofd::control
