#pragma once

#include <nlohmann/json.hpp>

#include "core/clock.hpp"
#include "ctl/selftest/ports.hpp"
#include "ctl/selftest/variant.hpp"

namespace nvmeofd::selftest {

struct CheckResult {
    std::string name;
    bool passed = false;
    std::string detail;  ///< what was covered, or the cause of the failure
};

/// Of 4 KiB reads.
struct Speed {
    double iops = 0;
    Duration median_latency{};
    Duration p99_latency{};
};

/// One variant on one port. It ends at the first check that fails.
struct Trial {
    Variant variant;
    std::vector<CheckResult> checks;
    std::optional<Speed> speed;
    std::vector<std::string> target_log;  ///< only after a failure

    bool failed() const { return !checks.empty() && !checks.back().passed; }
    bool passed() const { return speed && !failed() && checks.back().name == "stop"; }
};

struct PortReport {
    Port port;
    std::optional<std::string> skipped;  ///< why
    std::vector<Trial> trials;
};

struct Report {
    std::string version;
    std::string kernel;
    std::optional<rdma::Version> rdma_core;
    std::vector<PortReport> ports;
};

/// The text without the verdict. A later report only appends to it, so it can be printed incrementally.
std::string to_text(const Report& report);

/// `ok` and `error` cover the checks that have run so far.
nlohmann::ordered_json to_json(const Report& report);

}  // namespace nvmeofd::selftest
