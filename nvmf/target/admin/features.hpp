#pragma once

#include <map>

#include "nvmf/target/request.hpp"

namespace nvmeofd::target {

/// A controller's Get Features and Set Features commands (sections 5.15 and 5.27).
class Features {
public:
    void get(Request& request);
    void set(Request& request);

    /// A controller reset.
    void reset() { remembered_.clear(); }

    /// The Feature Identifiers Supported and Effects entry; 0 if there is no such feature.
    static uint32_t effects(uint8_t id, bool discovery);

private:
    using Key = std::pair<uint8_t, uint32_t>;  ///< the feature, and which of its values

    uint32_t current(const Request& request, uint8_t id, uint32_t initial) const;
    Status change(Request& request, uint8_t id);
    Status change_queue_count(Request& request);

    /// Values that a host may set and read back, and that mean nothing to a target without hardware.
    std::map<Key, uint32_t> remembered_;
};

}  // namespace nvmeofd::target
