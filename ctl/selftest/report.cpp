#include "ctl/selftest/report.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "ctl/tools/histogram.hpp"

namespace nvmeofd::selftest {
namespace {

using Json = nlohmann::ordered_json;

std::string trial_text(const Trial& trial) {
    std::string text;
    for (const CheckResult& check : trial.checks) {
        text += fmt::format("  {:<7} {:<11} {:<12} {}\n", check.passed ? "ok" : "FAILED",
                            trial.variant.name(), check.name, printable(check.detail));
    }
    for (const std::string& line : trial.target_log)
        text += fmt::format("{:10}target: {}\n", "", printable(line));
    return text;
}

/// mlx5_direct is compared with mlx5_dv, which `auto` would take. Only an earlier trial counts, as the text
/// is only appended to.
std::optional<double> gain_of(const Trial& trial, const PortReport& report) {
    if (trial.variant.provider() != rdma::Provider::mlx5_direct || !trial.passed()) return std::nullopt;
    for (const Trial& earlier : std::span(report.trials.data(), &trial)) {
        if (earlier.variant.provider() == rdma::Provider::mlx5_dv && earlier.passed() &&
            earlier.speed->iops > 0)
            return trial.speed->iops / earlier.speed->iops;
    }
    return std::nullopt;
}

std::string advice_text(const Trial& trial, const PortReport& report) {
    if (trial.variant.provider() != rdma::Provider::mlx5_direct || !trial.passed()) return {};
    const std::optional<double> gain = gain_of(trial, report);
    return fmt::format(
        "  mlx5_direct works on this port{}.\n"
        "  If every listener is on an mlx5 device, this setting and a restart turn it on:\n"
        "      \"rdma\": {{\"provider\": \"mlx5_direct\"}}\n",
        gain ? fmt::format(", at {:.2f} times the IOPS of mlx5_dv", *gain) : "");
}

std::string port_heading(const Port& port) {
    if (port.transport == Transport::tcp) return fmt::format("\n{}\n", printable(port.name()));
    return fmt::format("\n{} port {}, {}: {}\n  driver {}{}, firmware {}\n  {}\n", printable(port.device),
                       port.number, port.address.empty() ? "no address" : printable(port.address.host()),
                       printable(port.link), port.driver.name,
                       port.driver_version.empty() ? "" : " " + printable(port.driver_version),
                       port.driver.firmware.empty() ? "unknown" : printable(port.driver.firmware),
                       rdma::to_string(port.driver.features()));
}

std::string port_text(const PortReport& report) {
    std::string text = port_heading(report.port);
    if (report.skipped) text += fmt::format("  skipped: {}\n", *report.skipped);
    for (const Trial& trial : report.trials) text += trial_text(trial) + advice_text(trial, report);
    return text;
}

Json trial_json(const Trial& trial, const PortReport& report) {
    const std::optional<double> gain = gain_of(trial, report);
    Json json{{"provider", trial.variant.name()},
              {"checks", Json::array()},
              {"iops", nullptr},
              {"latency_us", nullptr},
              {"gain", gain ? Json(*gain) : Json()},
              {"target_log", Json::array()}};
    for (const CheckResult& check : trial.checks) {
        json["checks"].push_back({{"check", check.name},
                                  {"result", check.passed ? "ok" : "failed"},
                                  {"detail", printable(check.detail)}});
    }
    if (const std::optional<Speed>& speed = trial.speed) {
        json["iops"] = speed->iops;
        json["latency_us"] = {{"p50", tools::to_microseconds(speed->median_latency)},
                              {"p99", tools::to_microseconds(speed->p99_latency)}};
    }
    for (const std::string& line : trial.target_log) json["target_log"].push_back(printable(line));
    return json;
}

Json port_json(const PortReport& report) {
    const Port& port = report.port;
    Json settings;
    for (const auto& [key, value, wanted] : rdma::feature_fields)
        settings[key] = port.driver.features().*value;
    Json json{{"device", printable(port.device)},
              {"port", port.number},
              {"address", port.address.empty() ? Json() : Json(printable(port.address.host()))},
              {"link", printable(port.link)},
              {"driver", port.driver.name},
              {"driver_version", port.driver_version.empty() ? Json() : Json(printable(port.driver_version))},
              {"firmware", printable(port.driver.firmware)},
              {"settings", settings},
              {"skipped", report.skipped ? Json(*report.skipped) : Json()},
              {"providers", Json::array()},
              {"transport", name_of(port.transport)}};
    if (port.transport == Transport::tcp) {
        for (const char* const member : {"device", "port", "link", "driver", "firmware", "settings"})
            json[member] = nullptr;
    }
    for (const Trial& trial : report.trials) json["providers"].push_back(trial_json(trial, report));
    return json;
}

Json first_failure(const Report& report) {
    for (const PortReport& port : report.ports) {
        for (const Trial& trial : port.trials) {
            if (!trial.failed()) continue;
            return printable(fmt::format("{}, {}, {}: {}", port.port.name(), trial.variant.name(),
                                         trial.checks.back().name, trial.checks.back().detail));
        }
    }
    return nullptr;
}

}  // namespace

std::string to_text(const Report& report) {
    std::string text = fmt::format("nvmeofctl {}, {}, rdma-core {}\n", report.version,
                                   printable(report.kernel), rdma::to_string(report.rdma_core));
    for (const PortReport& port : report.ports) text += port_text(port);
    return text;
}

Json to_json(const Report& report) {
    const Json error = first_failure(report);
    Json json{{"ok", error.is_null()},
              {"error", error},
              {"version", report.version},
              {"kernel", printable(report.kernel)},
              {"rdma_core", rdma::to_string(report.rdma_core)},
              {"ports", Json::array()}};
    for (const PortReport& port : report.ports) json["ports"].push_back(port_json(port));
    return json;
}

}  // namespace nvmeofd::selftest
