#include "rpc/pool_report.hpp"

#include "rpc/framing.hpp"

namespace nvmeofd::rpc {

Json PoolReport::json() const {
    return {{"name", name},
            {"type", type},
            {"volumes", volumes},
            {"snapshots", snapshots},
            {"provisioned", provisioned},
            {"size", or_null(size)},
            {"used", or_null(used)},
            {"max_provisioned", or_null(max_provisioned)},
            {"metadata_percent", or_null(metadata_percent)},
            {"can_snapshot", or_null(can_snapshot)},
            {"problem", or_null(problem)},
            {"warning", or_null(warning)}};
}

/// Unknown members are ignored, as the service is restarted before the daemon in some upgrades.
PoolReport PoolReport::read(Arguments& arguments) {
    const auto number = [&](const char* key) { return arguments.number(key, 0, UINT64_MAX); };
    return {.name = arguments.required_text("name"),
            .type = arguments.required_text("type"),
            .volumes = number("volumes").value_or(0),
            .snapshots = number("snapshots").value_or(0),
            .provisioned = number("provisioned").value_or(0),
            .size = number("size"),
            .used = number("used"),
            .max_provisioned = number("max_provisioned"),
            .metadata_percent = number("metadata_percent"),
            .can_snapshot = arguments.flag("can_snapshot"),
            .problem = arguments.text("problem"),
            .warning = arguments.text("warning")};
}

}  // namespace nvmeofd::rpc
