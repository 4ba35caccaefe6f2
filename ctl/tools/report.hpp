#pragma once

#include "ctl/tools/load.hpp"
#include "ctl/tools/perf.hpp"
#include "nvmf/host/discovery.hpp"

/// What `probe` and `perf` print, for people and as JSON.
namespace nvmeofd::tools {

enum class Verdict { ok, warning, failed };

struct ProbeStep {
    std::string name;
    Verdict verdict{};
    std::string detail;
};

struct ProbeReport {
    std::string address;
    std::string host_nqn;
    std::string subsystem_nqn;
    std::vector<ProbeStep> steps;
    std::vector<host::DiscoveryLog> discovery;

    bool ok() const { return steps.empty() || steps.back().verdict != Verdict::failed; }
};

struct PerfReport {
    PerfOptions options;  ///< with the depth and the queues that the target granted
    std::string address;
    std::string subsystem_nqn;
    uint32_t nsid = 0;
    Duration elapsed{};
    LoadResult result;
};

std::string to_text(const ProbeStep& step);
std::string to_text(const host::DiscoveryLog& log);
std::string to_json(const ProbeReport& report);

/// "4170 IOPS, 16.3 MiB/s".
std::string format_rates(uint64_t commands, uint64_t io_bytes, Duration elapsed);
std::string to_text(const PerfReport& report);
std::string to_json(const PerfReport& report);

}  // namespace nvmeofd::tools
