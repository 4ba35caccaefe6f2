#pragma once

#include "daemon/control/exports.hpp"

namespace nvmeofd::control {

/// Keeps a copy of the configuration in force in the state directory, for `nvmeofd --last-good`.
class LastGood {
public:
    explicit LastGood(const Exports& exports) : exports_(exports) {}

    /// Starts a write if one is due and none is under way. A failed one is due again.
    void update();

    /// Whether the latest configuration has been written, or has failed to be.
    bool idle() const { return !writing_ && tried_ == exports_.commits(); }

private:
    const Exports& exports_;
    uint64_t tried_ = 0;
    bool writing_ = false;
    bool failed_ = false;
};

}  // namespace nvmeofd::control
