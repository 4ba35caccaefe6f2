#include "daemon/control/health.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.hpp"

namespace nvmeofd::control {
namespace {

/// Linux gives up on a command after this long.
constexpr std::chrono::seconds hung_command_age(30);

}  // namespace

bool is_short(const BackingDisk& disk) {
    const auto& listed = disk.listed();
    return listed && disk.is_online() && !disk.geometry().read_only &&
           disk.wanted().size >= listed->size + listed->block_size;
}

std::vector<std::string> critical_warnings(const storage::Health& health) {
    constexpr std::array meanings{"low spare capacity",           "a temperature out of range",
                                  "degraded reliability",         "read-only media",
                                  "a failed backup of its cache", "unreliable persistent memory"};
    std::vector<std::string> warnings;
    for (size_t bit = 0; bit < meanings.size(); ++bit) {
        if (health.critical_warning >> bit & 1) warnings.emplace_back(meanings[bit]);
    }
    return warnings;
}

std::vector<std::string> export_problems(const Exports& exports) {
    std::vector<std::string> problems;
    for (const Port& port : exports.ports()) {
        if (!port.listening())
            problems.push_back(fmt::format("listener {}: {}", quote(port.listener.name), port.problem()));
    }
    for (const auto& [id, disk] : exports.disks().all()) {
        if (disk->condition() == disks::Condition::disabled) continue;
        if (!disk->is_online()) problems.push_back(id.text() + ": " + disk->problem());
        if (is_short(*disk)) {
            problems.push_back(fmt::format("{}: it holds {}, less than its configured size; the log says why",
                                           id.text(), format_bytes(disk->listed()->size)));
        }
        if (disk->flush_failed())
            problems.push_back(fmt::format("{}: {}", id.text(), disks::flush_failure_advice));
    }
    const std::string& state_problem = exports.store().problem();
    if (!state_problem.empty()) problems.push_back(state_problem);
    return problems;
}

std::vector<std::string> all_problems(const Exports& exports, const LastReload& last_reload,
                                      const Observation& seen) {
    std::vector<std::string> problems = export_problems(exports);
    std::ranges::move(exports.pools().problems(), std::back_inserter(problems));
    std::map<NamespaceId, Duration> hung;
    for (const target::Usage& usage : seen.usage) {
        if (usage.activity.oldest_in_flight <= hung_command_age) continue;
        Duration& oldest = hung[{usage.subsystem, usage.nsid}];
        oldest = std::max(oldest, usage.activity.oldest_in_flight);
    }
    for (const auto& [id, age] : hung) {
        problems.push_back(fmt::format("{}: a command has been in flight for {} s; its disk may be hung",
                                       id.text(), age / std::chrono::seconds(1)));
    }
    for (const PollerState& poller : seen.pollers) {
        if (!poller.responsive) problems.push_back(fmt::format("poller {} does not answer", poller.name));
    }
    if (last_reload.is_last_good)
        problems.emplace_back(
            "it runs on the last good configuration (--last-good); correct the files, reload, and take that "
            "option out");
    if (last_reload.refusal) problems.push_back("the last reload failed: " + *last_reload.refusal);
    return problems;
}

std::vector<std::string> outdated_keys(const Exports& exports, const std::optional<std::string>& subsystem) {
    std::map<std::pair<std::string, std::string>, std::vector<uint16_t>> outdated;  // by subsystem and host
    std::set<std::string> tls_lines;
    for (const target::ControllerInfo& controller : exports.data_plane().controllers(subsystem)) {
        if (controller.tls_key_outdated) {
            tls_lines.insert(
                fmt::format("host {} still uses an old TLS key on {}, and loses its disks when it next "
                            "reconnects; on the host, "
                            "connect with the new key and then disconnect the old controller",
                            quote(controller.host.nqn), quote(controller.subsystem)));
        }
        if (controller.key_outdated)
            outdated[{controller.subsystem, controller.host.nqn}].push_back(controller.id);
    }
    std::vector<std::string> lines(tls_lines.begin(), tls_lines.end());
    for (const auto& [names, ids] : outdated) {
        lines.push_back(fmt::format(
            "host {} still uses an old key on {} (controller {}), and loses its disks when it next "
            "reconnects; "
            "on the host, write the new key to /sys/class/nvme/nvmeN/dhchap_secret, or dhchap_ctrl_secret",
            quote(names.second), quote(names.first), fmt::join(ids, ", ")));
    }
    return lines;
}

std::vector<std::string> all_warnings(const Exports& exports) {
    std::vector<std::string> warnings = outdated_keys(exports);
    for (const Port& port : exports.ports()) {
        if (port.state && !port.state->discovery_problem.empty())
            warnings.push_back(
                fmt::format("listener {}: {}", quote(port.listener.name), port.state->discovery_problem));
    }
    for (const auto& [id, disk] : exports.disks().all()) {
        if (disk->is_online() && !disk->problem().empty())
            warnings.push_back(id.text() + ": " + disk->problem());
        for (const std::string& warning : critical_warnings(disk->health().value_or(storage::Health{})))
            warnings.push_back(fmt::format("{}: its SSD reports {}", id.text(), warning));
    }
    return warnings;
}

bool is_drained(const Exports& exports, const config::Subsystem& subsystem) {
    const auto serves_it = [&](const config::Listener& listener) { return subsystem.is_served_on(listener); };
    const auto is_open = [&](const Port& port) {
        return serves_it(port.listener) && !exports.is_drained(port);
    };
    return std::ranges::none_of(exports.ports(), is_open) &&
           std::ranges::any_of(exports.config().listeners, serves_it) &&
           std::ranges::none_of(exports.config().peer_listeners, serves_it);
}

std::vector<std::string> health_warnings(const Exports& exports, const FileCheck& files) {
    std::vector<std::string> warnings = all_warnings(exports);
    std::ranges::move(exports.pools().warnings(), std::back_inserter(warnings));
    for (const std::string& mistake : files.mistakes())
        warnings.push_back("the next start will refuse the configuration: " + mistake);
    for (const config::Subsystem& subsystem : exports.config().subsystems) {
        if (is_drained(exports, subsystem))
            warnings.push_back(
                fmt::format("every listener of {} is drained; `nvmeofctl undrain` lets its hosts in again",
                            quote(subsystem.nqn)));
    }
    for (const auto& [id, disk] : exports.disks().all()) {
        if (disk->condition() == disks::Condition::disabled)
            warnings.push_back(id.text() + ": " + disk->problem());
    }
    return warnings;
}

std::string summary(const Exports& exports) {
    const auto& all = exports.disks().all();
    const auto online =
        std::ranges::count_if(all, [](const auto& entry) { return entry.second->is_online(); });
    std::string line =
        fmt::format("{} of {} namespaces online, {} of {} listeners listening", online, all.size(),
                    std::ranges::count_if(exports.ports(), &Port::listening), exports.ports().size());
    const std::vector<std::string> problems = export_problems(exports);
    if (!problems.empty()) line += "; " + problems.front();
    return printable(line);
}

}  // namespace nvmeofd::control
