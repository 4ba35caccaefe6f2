#include "daemon/protocol/views.hpp"

#include "config/values.hpp"
#include "core/version/version.hpp"
#include "daemon/control/health.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::protocol {
namespace {

using control::Exports;
using rpc::list_of;
using rpc::or_null;

/// For each controller. Thousands of controllers may each see thousands of disks.
constexpr size_t most_disks_listed = 32;

template <class Bytes>
Json hex_or_null(const Bytes& bytes) {
    return bytes == Bytes{} ? Json() : Json(config::hex_text(bytes));
}

Json uuid_of(const disks::BackingDisk& disk) {
    const config::Uuid uuid = disk.listed() ? disk.listed()->identity.uuid : config::Uuid{};
    return uuid == config::Uuid{} ? Json() : Json(config::uuid_text(uuid));
}

Json endpoint_view(const Endpoint& endpoint) {
    return {
        {"address", endpoint.address}, {"port", endpoint.port}, {"transport", name_of(endpoint.transport)}};
}

Json listener_address_view(const config::Listener& listener) {
    Json view = endpoint_view(listener.endpoint);
    view["tls"] = config::keyword(listener.tls);
    return view;
}

Json listener_name(const Exports& exports, target::PortId id) {
    const control::Port* port = exports.find_port(id);
    return port ? Json(port->listener.name) : Json();
}

Json listener_view(const Exports& exports, const control::Port& port, const transport::Report& report) {
    Json view = listener_address_view(port.listener);
    view["name"] = port.listener.name;
    view["state"] = port.listening() ? "listening" : "waiting";
    view["problem"] = port.listening() ? Json() : Json(port.problem());
    view["device"] = port.state ? or_null(port.state->device) : Json();
    view["subsystems"] = or_null(port.listener.subsystems);
    view["discovery_port"] = port.listener.endpoint.is_tcp() ? or_null(port.listener.discovery_port) : Json();
    view["discovery_problem"] = port.state ? or_null(port.state->discovery_problem) : Json();
    view["drained"] = exports.is_drained(port);
    view["ana"] = list_of(port.listener.ana, [](const auto& group) {
        return Json{{"group", group.first}, {"state", config::keyword(group.second)}};
    });
    view["connections"] = std::ranges::count(report.connections, port.id, &transport::ConnectionInfo::port);
    return view;
}

Json reservations_view(const target::Reservations& reservations) {
    constexpr std::array types{"",
                               "write_exclusive",
                               "exclusive_access",
                               "write_exclusive_registrants_only",
                               "exclusive_access_registrants_only",
                               "write_exclusive_all_registrants",
                               "exclusive_access_all_registrants"};
    const auto registrant_view = [](const target::Registrant& registrant) {
        return Json{{"host", registrant.host.nqn},
                    {"host_id", config::uuid_text(registrant.host.id)},
                    {"key", fmt::format("{:#018x}", registrant.key)},
                    {"holder", registrant.holder}};
    };
    return {{"type", or_null(std::string(types.at(reservations.type)))},
            {"generation", reservations.generation},
            {"persist", reservations.persist},
            {"registrants", list_of(reservations.registrants, registrant_view)}};
}

Json smart_view(const std::optional<storage::Health>& health) {
    if (!health) return {};
    return {{"critical_warnings", control::critical_warnings(*health)},
            {"celsius", health->celsius()},
            {"percent_spare", health->percent_spare},
            {"percent_used", health->percent_used},
            {"bytes_written", health->bytes_written},
            {"power_on_hours", health->power_on_hours},
            {"unsafe_shutdowns", health->unsafe_shutdowns},
            {"media_errors", health->media_errors}};
}

Json qos_view(const config::Qos& qos) {
    return {{"iops", or_null(qos.iops)}, {"bandwidth", or_null(qos.bandwidth)}};
}

Json namespace_view(const Exports& exports, const disks::BackingDisk& disk) {
    const config::Namespace& wanted = disk.wanted();
    const state::KnownDisk listed = disk.listed().value_or(state::KnownDisk{});
    const bool online = disk.is_online();
    target::NamespaceRecord record;
    if (!disk.is_standby())
        record = exports.data_plane().record(disk.id().subsystem, wanted.nsid).value_or(record);
    const auto host_view = [](const config::NamespaceHost& host) {
        return Json{{"nqn", host.nqn}, {"read_only", host.read_only}};
    };
    return {{"nsid", wanted.nsid},
            {"type", config::keyword(wanted.type)},
            {"path", or_null(state::location_of(wanted))},
            {"state", disks::name_of(disk.condition())},
            {"problem", or_null(disk.problem())},
            {"size", or_null(listed.size)},
            {"block_size", or_null(listed.block_size)},
            {"access", online ? Json(disk.access()) : Json()},
            {"disk", or_null(listed.description)},
            {"uuid", uuid_of(disk)},
            {"nguid", hex_or_null(listed.identity.nguid)},
            {"eui64", hex_or_null(listed.identity.eui64)},
            {"read_only", wanted.read_only || (online && disk.geometry().read_only)},
            {"write_protected", record.write_protected},
            {"flush_failed", disk.flush_failed()},
            {"smart", smart_view(disk.health())},
            {"ana_group", wanted.ana_group},
            {"hosts", wanted.hosts ? list_of(*wanted.hosts, host_view) : Json()},
            {"qos", qos_view(wanted.qos)},
            {"reservations", wanted.reservations ? reservations_view(record.reservations) : Json()}};
}

const char* authentication_of(const config::Host& host) {
    return host.dhchap_ctrl_key ? "mutual" : host.dhchap_key ? "one_way" : "none";
}

/// `connected` has a host's NQN once for each of its controllers.
Json subsystem_view(const Exports& exports, const config::Subsystem& subsystem,
                    const std::multiset<std::string>& connected) {
    const auto host_view = [&](const config::Host& host) {
        return Json{{"nqn", host.nqn},
                    {"authentication", authentication_of(host)},
                    {"tls", host.tls_key.has_value()},
                    {"denied", exports.config().denies(host.nqn)},
                    {"qos", qos_view(host.qos)},
                    {"controllers", connected.count(host.nqn)}};
    };
    Json view{
        {"nqn", subsystem.nqn},
        {"volume", or_null(subsystem.volume)},
        {"serial", exports.serial_of(subsystem)},
        {"model", subsystem.model.value_or(target::SubsystemSettings{}.model)},
        {"allow_any_host", subsystem.allow_any_host},
        {"require_authentication", exports.config().requires_authentication(subsystem)},
        {"listeners", Json::array()},
        {"controller_ids", {{"min", subsystem.controller_ids.min}, {"max", subsystem.controller_ids.max}}},
        {"controllers", connected.size()},
        {"hosts", list_of(subsystem.hosts, host_view)},
        {"namespaces", Json::array()}};
    for (const control::Port& port : exports.ports()) {
        if (subsystem.is_served_on(port.listener)) view["listeners"].push_back(port.listener.name);
    }
    for (const config::Namespace& wanted : subsystem.namespaces) {
        const disks::BackingDisk* disk = exports.disks().find({subsystem.nqn, wanted.nsid});
        if (disk) view["namespaces"].push_back(namespace_view(exports, *disk));
    }
    return view;
}

Json pollers_view(const control::Observation& seen) {
    Json list = Json::array();
    for (const control::PollerState& poller : seen.pollers) {
        if (!poller.is_io) continue;
        const size_t index = list.size();
        const auto buffers =
            index < seen.report.buffers.size() ? seen.report.buffers[index] : transport::BufferUsage{};
        list.push_back({{"index", index},
                        {"cpu", or_null(poller.cpu)},
                        {"responsive", poller.responsive},
                        {"busy_seconds", to_seconds(poller.load.busy)},
                        {"buffer_bytes", buffers.allocated},
                        {"buffer_cap", buffers.cap}});
    }
    return list;
}

/// Stops one past most_disks_listed.
Json disks_seen_by(const Exports& exports, const target::ControllerInfo& controller) {
    Json list = Json::array();
    const disks::DiskManager::BackingDisks& all = exports.disks().all();
    for (auto entry = all.lower_bound({controller.subsystem});
         entry != all.end() && entry->first.subsystem == controller.subsystem; ++entry) {
        const config::Namespace& wanted = entry->second->wanted();
        if (wanted.access(controller.host.nqn) == config::Access::none) continue;
        if (list.size() > most_disks_listed) break;
        list.push_back({{"nsid", wanted.nsid}, {"path", or_null(state::location_of(wanted))}});
    }
    return list;
}

Json connection_view(const Exports& exports, const transport::ConnectionInfo& connection, Time until) {
    return {{"id", connection.id},
            {"subsystem", or_null(connection.subsystem)},
            {"controller_id", or_null(connection.controller_id)},
            {"host", or_null(connection.host)},
            {"queue_id", connection.queue_id},
            {"entries", connection.entries},
            {"listener", listener_name(exports, connection.port)},
            {"peer", connection.peer},
            {"local", connection.local},
            {"transport", name_of(connection.transport)},
            {"tls", connection.tls},
            {"header_digest", connection.header_digest},
            {"data_digest", connection.data_digest},
            {"device", or_null(connection.device)},
            {"provider", or_null(connection.provider)},
            {"traffic_class", or_null(connection.traffic_class)},
            {"poller", or_null(connection.poller)},
            {"age_seconds", to_seconds(until - connection.since)}};
}

Json traffic_view(const target::Traffic& traffic) {
    return {{"commands", traffic.commands()},
            {"bytes", traffic.bytes},
            {"errors", traffic.errors},
            {"latency_seconds", to_seconds(traffic.total_latency)}};
}

}  // namespace

Json status_view(const control::Service& service, const control::Observation& seen) {
    const Exports& exports = service.exports;
    const disks::StateStore& store = exports.store();
    const control::LastReload& reload = service.reloader.last();
    const Time now = exports.loop().now();
    std::map<std::string, std::multiset<std::string>> connected;
    for (const target::ControllerInfo& controller : exports.data_plane().controllers(std::nullopt)) {
        connected[controller.subsystem].insert(controller.host.nqn);
    }
    const auto port_view = [&](const auto& port) { return listener_view(exports, port, seen.report); };
    const auto entry_view = [&](const auto& entry) {
        return subsystem_view(exports, entry, connected[entry.nqn]);
    };
    return {{"version", build_version()},
            {"pid", getpid()},
            {"uptime_seconds", to_seconds(now - service.started)},
            {"config_file", service.reloader.locations().file.native()},
            {"state_directory", store.directory() ? Json(store.directory()->path().native()) : Json()},
            {"state_problem", or_null(store.problem())},
            {"last_reload",
             {{"ok", !reload.refusal},
              {"seconds_ago", to_seconds(now - reload.at)},
              {"message", or_null(reload.refusal)}}},
            {"last_good", reload.is_last_good},
            {"denied_hosts", exports.config().denied_hosts},
            {"restart_needed", exports.restart_needed()},
            {"listeners", list_of(exports.ports(), port_view)},
            {"referrals", list_of(exports.config().referrals, endpoint_view)},
            {"subsystems", list_of(exports.config().subsystems, entry_view)},
            {"pools", list_of(exports.pools().current(), std::mem_fn(&rpc::PoolReport::json))},
            {"pollers", pollers_view(seen)}};
}

Json health_view(const control::Service& service, const control::Observation& seen) {
    const auto problems = control::all_problems(service.exports, service.reloader.last(), seen);
    return {{"healthy", problems.empty()},
            {"problems", problems},
            {"warnings", control::health_warnings(service.exports, service.reloader.file_check())}};
}

Json connections_view(const control::Service& service, const control::Observation& seen) {
    const Exports& exports = service.exports;
    const Time now = exports.loop().now();
    const auto controller_view = [&](const target::ControllerInfo& controller) {
        Json disks = disks_seen_by(exports, controller);
        const bool has_more = disks.size() > most_disks_listed;
        if (has_more) disks.erase(most_disks_listed);
        return Json{{"subsystem", controller.subsystem},
                    {"controller_id", controller.id},
                    {"host", controller.host.nqn},
                    {"host_id", config::uuid_text(controller.host.id)},
                    {"listener", listener_name(exports, controller.port)},
                    {"peer", controller.peer},
                    {"disks", std::move(disks)},
                    {"more_disks", has_more},
                    {"io_queues", controller.io_queues},
                    {"authenticated", controller.authenticated},
                    {"transport", name_of(controller.transport)},
                    {"tls", controller.tls},
                    {"key_outdated", controller.key_outdated || controller.tls_key_outdated},
                    {"age_seconds", to_seconds(now - controller.since)}};
    };
    const auto live_view = [&](const transport::ConnectionInfo& live) {
        return connection_view(exports, live, now);
    };
    const auto ended_view = [&](const transport::EndedConnection& ended) {
        Json view = connection_view(exports, ended.connection, ended.at);
        view["reason"] = target::name_of(ended.close_reason.code);
        view["detail"] = or_null(ended.close_reason.detail);
        view["ended_seconds_ago"] = to_seconds(now - ended.at);
        return view;
    };
    return {{"controllers", list_of(exports.data_plane().controllers(std::nullopt), controller_view)},
            {"connections", list_of(seen.report.connections, live_view)},
            {"recently_ended", list_of(seen.report.recently_ended, ended_view)}};
}

Json statistics_view(const control::Service& service, const control::Observation& seen) {
    const auto usage_view = [&](const target::Usage& usage) {
        const disks::BackingDisk* disk = service.exports.disks().find({usage.subsystem, usage.nsid});
        const target::Activity& activity = usage.activity;
        return Json{{"subsystem", usage.subsystem},
                    {"nsid", usage.nsid},
                    {"path", disk ? or_null(state::location_of(disk->wanted())) : Json()},
                    {"host", or_null(usage.host)},
                    {"read", traffic_view(activity.reads)},
                    {"write", traffic_view(activity.writes)},
                    {"other", traffic_view(activity.others)},
                    {"in_flight", activity.in_flight},
                    {"oldest_in_flight_seconds", to_seconds(activity.oldest_in_flight)},
                    {"buffer_waits", activity.buffer_waits},
                    {"throttled", activity.throttled}};
    };
    return {{"time_seconds", to_seconds(std::max(seen.usage_taken, service.started) - service.started)},
            {"usage", list_of(seen.usage, usage_view)},
            {"pollers", pollers_view(seen)}};
}

Json reload_view(const control::ReloadResult& result) {
    const auto change_view = [](const control::PlannedChange& change) {
        return Json{{"description", change.description},
                    {"destructive", change.destructive},
                    {"needs_restart", change.needs_restart},
                    {"hosts", change.hosts}};
    };
    return {{"changed", !result.changes.empty()},
            {"applied", result.applied},
            {"needs_force", result.needs_force},
            {"changes", list_of(result.changes, change_view)},
            {"warnings", result.warnings}};
}

Json outcome_view(const control::Outcome& outcome, bool dry_run) {
    return {{"changed", outcome.changed},
            {"dry_run", dry_run},
            {"effects", outcome.effects},
            {"warnings", outcome.warnings},
            {"problems", outcome.problems}};
}

Json edit_view(const control::EditResult& result) {
    return {{"changed", result.changed},
            {"file", result.changed ? Json(result.file.native()) : Json()},
            {"effects", result.effects},
            {"warnings", result.warnings}};
}

Json export_view(const Exports& exports, const control::EditResult& result) {
    const disks::BackingDisk* disk = exports.disks().find(result.id);
    if (!disk) throw Error("the daemon is stopping");
    const config::Subsystem& subsystem = *exports.config().find_subsystem(result.id.subsystem);
    const state::KnownDisk listed = disk->listed().value_or(state::KnownDisk{});
    const auto authentication_view = [](const config::Host& host) {
        return Json{{"host", host.nqn},
                    {"authentication", authentication_of(host)},
                    {"tls", host.tls_key.has_value()}};
    };
    Json view{{"changed", result.changed},
              {"file", result.file.native()},
              {"subsystem", subsystem.nqn},
              {"nsid", result.id.nsid},
              {"path", state::location_of(disk->wanted())},
              {"uuid", uuid_of(*disk)},
              {"size", or_null(listed.size)},
              {"block_size", or_null(listed.block_size)},
              {"allow_any_host", subsystem.allow_any_host},
              {"require_authentication", exports.config().requires_authentication(subsystem)},
              {"hosts", list_of(subsystem.hosts, [](const config::Host& host) { return host.nqn; })},
              {"authentication", list_of(subsystem.hosts, authentication_view)},
              {"listeners", Json::array()},
              {"effects", result.effects},
              {"warnings", result.warnings}};
    for (const control::Port& port : exports.ports()) {
        if (!subsystem.is_served_on(port.listener)) continue;
        view["listeners"].push_back(listener_address_view(port.listener));
        if (!port.listening()) view["warnings"].push_back(port.problem());
    }
    return view;
}

Json volume_view(const Exports& exports, const config::Subsystem& subsystem) {
    const config::Namespace& wanted = subsystem.namespaces.front();
    const disks::BackingDisk* disk = exports.disks().find({subsystem.nqn, wanted.nsid});
    if (!disk) throw Error("the daemon is stopping");
    const state::KnownDisk listed = disk->listed().value_or(state::KnownDisk{});
    const auto host_view = [&](const config::Host& host) {
        return Json{{"nqn", host.nqn},
                    {"read_only", wanted.access(host.nqn) == config::Access::read_only},
                    {"authentication", authentication_of(host)},
                    {"tls", host.tls_key.has_value()}};
    };
    Json view{{"state", disks::name_of(disk->condition())},
              {"problem", or_null(disk->problem())},
              {"path", state::location_of(wanted)},
              {"size", listed.size},
              {"block_size", listed.block_size},
              {"hosts", list_of(subsystem.hosts, host_view)},
              {"listeners", Json::array()}};
    for (const control::Port& port : exports.ports()) {
        if (!subsystem.is_served_on(port.listener)) continue;
        view["listeners"].push_back(listener_address_view(port.listener));
        view["listeners"].back()["listening"] = port.listening();
    }
    return view;
}

Json disk_view(bool changed, const disks::BackingDisk& disk) {
    return {{"changed", changed},
            {"subsystem", disk.id().subsystem},
            {"nsid", disk.id().nsid},
            {"state", disks::name_of(disk.condition())},
            {"problem", or_null(disk.problem())},
            {"flush_failed", disk.flush_failed()},
            {"closed", disk.idle()},
            {"uuid", uuid_of(disk)}};
}

}  // namespace nvmeofd::protocol
