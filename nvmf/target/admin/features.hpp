#pragma once

#include "nvmf/target/request.hpp"
#include "nvmf/target/saved_controller.hpp"

namespace nvmeofd::target {

/// A controller's Get Features and Set Features commands (sections 5.15 and 5.27).
class Features {
public:
    void get(Request& request);
    void set(Request& request);

    /// A controller reset.
    void reset() { remembered_.clear(); }

    const FeatureValues& values() const { return remembered_; }
    void resume(const FeatureValues& values) { remembered_ = values; }

    /// The Feature Identifiers Supported and Effects entry; 0 if there is no such feature.
    static uint32_t effects(uint8_t id, bool discovery);

private:
    uint32_t current(const Request& request, uint8_t id, uint32_t initial) const;
    Status change(Request& request, uint8_t id);
    Status change_queue_count(Request& request);

    /// Values that a host may set and read back, and that mean nothing to a target without hardware.
    FeatureValues remembered_;
};

}  // namespace nvmeofd::target
