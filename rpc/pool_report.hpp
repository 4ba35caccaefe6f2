#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace nvmeofd::rpc {

class Arguments;

/// What the volume service knows of a pool, for `pool list` and for the daemon's status and metrics.
struct PoolReport {
    std::string name;
    std::string type;
    uint64_t volumes = 0;
    uint64_t snapshots = 0;
    uint64_t provisioned = 0;  ///< the sum of the volumes' sizes

    /// These are absent while it cannot be measured.
    std::optional<uint64_t> size;
    std::optional<uint64_t> used;
    std::optional<uint64_t> max_provisioned;
    std::optional<uint64_t> metadata_percent;  ///< only for lvm_thin
    std::optional<bool> can_snapshot;

    std::optional<std::string> problem;  ///< why it makes no volumes
    std::optional<std::string> warning;

    nlohmann::json json() const;
    static PoolReport read(Arguments& arguments);
    bool operator==(const PoolReport&) const = default;
};

}  // namespace nvmeofd::rpc
