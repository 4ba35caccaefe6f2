#include "ctl/tools/report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/text.hpp"

namespace nvmeofd::tools {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array reported_percentiles{50.0, 90.0, 99.0, 99.9, 99.99};

const char* name_of(Verdict verdict) {
    constexpr std::array names{"ok", "warning", "failed"};
    return names.at(static_cast<size_t>(verdict));
}

const char* kind_of(const host::DiscoveryEntry& entry) {
    if (entry.subtype == NVME_NQN_NVME) return "subsystem";
    return entry.subtype == NVME_NQN_DISC ? "referral" : "discovery";
}

double per_second(uint64_t count, Duration elapsed) {
    return elapsed > Duration::zero() ? static_cast<double>(count) / to_seconds(elapsed) : 0;
}

Json log_json(const host::DiscoveryLog& log) {
    Json entries = Json::array();
    for (const host::DiscoveryEntry& entry : log.entries) {
        entries.push_back({{"kind", kind_of(entry)},
                           {"nqn", printable(entry.nqn)},
                           {"rdma", entry.transport == NVMF_TRTYPE_RDMA},
                           {"tcp", entry.transport == NVMF_TRTYPE_TCP},
                           {"tls", entry.requires_tls},
                           {"address", printable(entry.address)},
                           {"service", printable(entry.service)}});
    }
    return {{"address", printable(log.service.to_string())},
            {"error", log.failure ? Json(printable(log.failure->reason)) : Json()},
            {"entries", entries}};
}

/// Latencies by name, in the order in which they are shown.
std::vector<std::pair<std::string, Duration>> latencies_of(const Histogram& histogram) {
    std::vector<std::pair<std::string, Duration>> latencies{{"min", histogram.least()},
                                                            {"mean", histogram.mean()}};
    for (const double percent : reported_percentiles) {
        latencies.emplace_back(fmt::format("p{:g}", percent), histogram.percentile(percent));
    }
    latencies.emplace_back("max", histogram.greatest());
    return latencies;
}

Json rates_json(uint64_t commands, const PerfReport& report) {
    return {{"commands", commands},
            {"iops", per_second(commands, report.elapsed)},
            {"bytes_per_second", per_second(commands * report.options.io_bytes, report.elapsed)}};
}

Json direction_json(const Histogram& histogram, const PerfReport& report) {
    Json json = rates_json(histogram.count(), report);
    for (const auto& [name, latency] : latencies_of(histogram))
        json["latency_us"][name] = to_microseconds(latency);
    return json;
}

std::string direction_text(const char* direction, const Histogram& histogram, const PerfReport& report) {
    if (histogram.count() == 0) return {};
    std::string text = fmt::format("{:<7}{}\n       latency in microseconds:", direction,
                                   format_rates(histogram.count(), report.options.io_bytes, report.elapsed));
    for (const auto& [name, latency] : latencies_of(histogram)) {
        text += fmt::format("  {} {:.1f}", name, to_microseconds(latency));
    }
    return text + '\n';
}

}  // namespace

std::string to_text(const ProbeStep& step) {
    const char* const verdict = step.verdict == Verdict::failed ? "FAILED" : name_of(step.verdict);
    if (step.detail.empty()) return fmt::format("{:<8} {}\n", verdict, step.name);
    return fmt::format("{:<8} {:<16} {}\n", verdict, step.name, printable(step.detail));
}

std::string to_text(const host::DiscoveryLog& log) {
    std::string text;
    for (const host::DiscoveryEntry& entry : log.entries) {
        const std::string place =
            entry.ip_address.empty()
                ? quote(entry.address) + ", not for this initiator"
                : fmt::format("{}{}{}", entry.is_on(Transport::tcp) ? "tcp://" : "",
                              entry.ip_address.to_string(), entry.requires_tls ? ", with TLS" : "");
        text += fmt::format("{:26}{} {} at {}\n", "", kind_of(entry), quote(entry.nqn), place);
    }
    return text;
}

std::string to_json(const ProbeReport& report) {
    Json json{{"ok", report.ok()},
              {"failed_step", report.ok() ? Json() : Json(report.steps.back().name)},
              {"address", printable(report.address)},
              {"host_nqn", printable(report.host_nqn)},
              {"subsystem_nqn", printable(report.subsystem_nqn)},
              {"steps", Json::array()},
              {"discovery", Json::array()}};
    for (const ProbeStep& step : report.steps) {
        json["steps"].push_back(
            {{"step", step.name}, {"result", name_of(step.verdict)}, {"detail", printable(step.detail)}});
    }
    for (const host::DiscoveryLog& log : report.discovery) json["discovery"].push_back(log_json(log));
    return json.dump(2) + '\n';
}

std::string format_rates(uint64_t commands, uint64_t io_bytes, Duration elapsed) {
    return fmt::format("{:.0f} IOPS, {}/s", per_second(commands, elapsed),
                       format_bytes(static_cast<uint64_t>(per_second(commands * io_bytes, elapsed))));
}

std::string to_text(const PerfReport& report) {
    const PerfOptions& options = report.options;
    std::string text =
        fmt::format("{} namespace {} at {}\n{} of {}, {} x depth {}, {:.1f} s\n", quote(report.subsystem_nqn),
                    report.nsid, report.address, options.pattern, format_bytes(options.io_bytes),
                    options.queues, options.depth, to_seconds(report.elapsed));
    text += direction_text("read", report.result.reads, report);
    text += direction_text("write", report.result.writes, report);
    if (!options.verify || report.result.failure) return text;
    if (report.result.verified_bytes == 0)
        return text + "verify nothing: no block that was read had been stamped\n";
    return text + fmt::format("verify {} checked, all correct\n", format_bytes(report.result.verified_bytes));
}

std::string to_json(const PerfReport& report) {
    const LoadResult& result = report.result;
    Json json{{"ok", !result.failure},
              {"error", result.failure ? Json(printable(*result.failure)) : Json()},
              {"address", printable(report.address)},
              {"subsystem_nqn", printable(report.subsystem_nqn)},
              {"nsid", report.nsid},
              {"pattern", report.options.pattern},
              {"io_bytes", report.options.io_bytes},
              {"queues", report.options.queues},
              {"depth", report.options.depth},
              {"seconds", to_seconds(report.elapsed)}};
    json.update(rates_json(result.commands(), report));
    json["read"] = direction_json(result.reads, report);
    json["write"] = direction_json(result.writes, report);
    json["verified_bytes"] = result.verified_bytes;
    return json.dump(2) + '\n';
}

}  // namespace nvmeofd::tools
