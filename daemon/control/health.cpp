#include "daemon/control/health.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace nvmeofd::control {
namespace {

/// Linux gives up on a command after this long.
constexpr std::chrono::seconds hung_command_age(30);

/// Growing it has failed, or somebody has truncated it.
bool is_short(const disks::Volume& volume) {
    const auto& listed = volume.listed();
    return listed && volume.condition() == disks::Condition::online && !volume.geometry().read_only &&
           volume.wanted().size >= listed->size + listed->block_size;
}

}  // namespace

std::vector<std::string> export_problems(const Exports& exports) {
    std::vector<std::string> problems;
    for (const Port& port : exports.ports()) {
        if (!port.listening())
            problems.push_back(fmt::format("listener {}: {}", quote(port.listener.name), port.problem()));
    }
    for (const auto& [id, volume] : exports.disks().volumes()) {
        if (volume->condition() == disks::Condition::disabled) continue;
        if (volume->condition() != disks::Condition::online)
            problems.push_back(id.text() + ": " + volume->problem());
        if (is_short(*volume)) {
            problems.push_back(fmt::format("{}: it holds {}, less than its configured size; the log says why",
                                           id.text(), format_bytes(volume->listed()->size)));
        }
        if (volume->flush_failed())
            problems.push_back(fmt::format("{}: {}", id.text(), disks::flush_failure_advice));
    }
    const std::string& state_problem = exports.services().keeper.problem();
    if (!state_problem.empty()) problems.push_back(state_problem);
    return problems;
}

std::vector<std::string> all_problems(const Exports& exports, const LastReload& last_reload,
                                      const Observation& seen) {
    std::vector<std::string> problems = export_problems(exports);
    std::map<state::NamespaceId, Duration> hung;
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
    if (last_reload.refusal) problems.push_back("the last reload failed: " + *last_reload.refusal);
    return problems;
}

std::string summary(const Exports& exports) {
    const disks::Supervisor::Volumes& volumes = exports.disks().volumes();
    const auto online = std::ranges::count_if(
        volumes, [](const auto& entry) { return entry.second->condition() == disks::Condition::online; });
    std::string line =
        fmt::format("{} of {} namespaces online, {} of {} listeners listening", online, volumes.size(),
                    std::ranges::count_if(exports.ports(), &Port::listening), exports.ports().size());
    const std::vector<std::string> problems = export_problems(exports);
    if (!problems.empty()) line += "; " + problems.front();
    return printable(line);
}

}  // namespace nvmeofd::control
