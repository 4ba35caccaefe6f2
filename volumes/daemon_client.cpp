#include "volumes/daemon_client.hpp"

#include "core/log.hpp"
#include "rpc/unix_socket.hpp"

namespace nvmeofd::volumes {
namespace {

/// A change waits its turn behind all earlier ones.
constexpr double daemon_timeout_seconds = 240;
constexpr size_t subsystems_in_a_request = 1000;

Json subsystems_of(std::span<const Record> volumes) {
    return {{"subsystems", rpc::list_of(volumes, std::mem_fn(&Record::subsystem))}};
}

}  // namespace

Json DaemonClient::ask(const std::string& command, Json arguments) const {
    arguments["command"] = command;
    std::string reply;
    try {
        reply = rpc::exchange_lines(socket_,
                                    arguments.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n',
                                    daemon_timeout_seconds);
    } catch (const Error& error) {
        throw Refusal(Refusal::Kind::unreachable,
                      fmt::format("nvmeofd does not answer ({}); repeating the request is safe",
                                  errno_text(error.code())));
    }
    return rpc::result_of(reply);
}

Json DaemonClient::served(const std::vector<Record>& volumes) const {
    Json all = Json::object();
    for (std::span<const Record> rest = volumes; !rest.empty();) {
        const size_t count = std::min(rest.size(), subsystems_in_a_request);
        all.update(ask("served_volumes", subsystems_of(rest.first(count))).at("volumes"));
        rest = rest.subspan(count);
    }
    return all;
}

Json DaemonClient::served(const Record& volume) const {
    return served(std::vector{volume}).value(volume.subsystem, Json());
}

bool DaemonClient::serve(const Record& volume) const {
    return ask("serve_volume", {{"volume", volume.name.text()},
                                {"subsystem", volume.subsystem},
                                {"disk", volume.disk},
                                {"uuid", uuid_text(volume.uuid)},
                                {"block_size", rpc::or_null(volume.block_size)},
                                {"size", volume.size}})
        .at("changed");
}

bool DaemonClient::unserve(const Record& volume, bool dry_run) const {
    return ask("unserve_volume", {{"subsystem", volume.subsystem}, {"dry_run", dry_run}}).at("changed");
}

void DaemonClient::unserve_for_good(const Record& volume) const {
    ask("unserve_volume", {{"subsystem", volume.subsystem}, {"for_good", true}});
}

std::optional<std::string> DaemonClient::subsystem_of(const VolumeName& name) const {
    const Json found = ask("served_volumes", {{"volume", name.text()}}).at("volumes");
    return found.empty() ? std::nullopt : std::optional(found.begin().key());
}

DaemonClient::Pause::Pause(const DaemonClient& daemon, const std::vector<Record>& volumes)
    : daemon_(daemon), name_(daemon.ask("pause_writes", subsystems_of(volumes)).at("pause")) {}

DaemonClient::Pause::~Pause() {
    try {
        if (!name_.empty()) end();
    } catch (const std::exception& error) {
        log::debug("after a failed copy: {}", error.what());
    }
}

void DaemonClient::Pause::end() {
    if (daemon_.ask("resume_writes", {{"pause", std::exchange(name_, {})}}).at("lasted") == true) return;
    throw Refusal(
        Refusal::Kind::unreachable,
        "writes went on before the copy was complete, so it was given up: it took over 10 s, or nvmeofd "
        "restarted. Repeating the request is safe");
}

}  // namespace nvmeofd::volumes
