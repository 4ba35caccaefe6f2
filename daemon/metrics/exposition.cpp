#include "daemon/metrics/exposition.hpp"

#include <algorithm>

#include "config/values.hpp"
#include "core/version/version.hpp"
#include "daemon/control/health.hpp"
#include "daemon/control/paths.hpp"
#include "daemon/metrics/text_format.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::metrics {
namespace {

using target::Activity;
using target::Traffic;

struct Series {
    std::string labels;
    Activity activity;
};

constexpr std::array<std::pair<std::string_view, Traffic Activity::*>, 3> operations{
    {{"read", &Activity::reads}, {"write", &Activity::writes}, {"other", &Activity::others}}};

std::string namespace_labels(const state::NamespaceId& id) {
    return fmt::format("{},nsid=\"{}\"", label("subsystem", id.subsystem), id.nsid);
}

template <class Visit>
void for_each_operation(const std::vector<Series>& all, Visit visit) {
    for (const Series& series : all) {
        for (const auto& [name, traffic] : operations) {
            visit(fmt::format("{},operation=\"{}\"", series.labels, name), series.activity.*traffic);
        }
    }
}

void add_traffic(Page& page, const std::string& prefix, const std::vector<Series>& all) {
    page.counter(prefix + "_operations_total", "Commands answered, failed ones included.");
    for_each_operation(all, [&](const std::string& labels, const Traffic& traffic) {
        page.sample(labels, traffic.commands());
    });
    page.counter(prefix + "_bytes_total", "Bytes transferred.");
    for_each_operation(
        all, [&](const std::string& labels, const Traffic& traffic) { page.sample(labels, traffic.bytes); });
}

/// Uses every second bucket bound of the pollers' histogram, from 4 microseconds to 69 seconds.
void add_latencies(Page& page, const std::string& labels, const Traffic& traffic) {
    if (!traffic.commands()) return;
    uint64_t below = 0;
    for (size_t bucket = 0; bucket + 1 < Traffic::buckets; ++bucket) {
        below += traffic.latencies[bucket];
        if (bucket == 0 || bucket % 2) continue;
        page.sample(fmt::format("{},le=\"{}\"", labels, to_seconds(Duration(int64_t{1024} << bucket))), below,
                    "_bucket");
    }
    page.sample(labels + ",le=\"+Inf\"", traffic.commands(), "_bucket");
    page.sample(labels, to_seconds(traffic.total_latency), "_sum");
    page.sample(labels, traffic.commands(), "_count");
}

void add_namespace_activity(Page& page, const control::Exports& exports, const control::Observation& seen) {
    std::map<state::NamespaceId, Activity> sums;
    for (const target::Usage& usage : seen.usage) sums[{usage.subsystem, usage.nsid}] += usage.activity;
    std::vector<Series> all;
    for (const auto& [id, disk] : exports.disks().all()) all.push_back({namespace_labels(id), sums[id]});
    const auto each = [&](auto value) {
        for (const Series& series : all) page.sample(series.labels, std::invoke(value, series.activity));
    };

    add_traffic(page, "namespace", all);
    page.counter("namespace_errors_total", "Commands answered with an error status.");
    for_each_operation(
        all, [&](const std::string& labels, const Traffic& traffic) { page.sample(labels, traffic.errors); });
    page.histogram("namespace_latency_seconds", "Time from a command's arrival to its response.");
    for_each_operation(all, [&](const std::string& labels, const Traffic& traffic) {
        add_latencies(page, labels, traffic);
    });
    page.counter("namespace_media_errors_total", "Commands that the disk failed.");
    each(&Activity::media_errors);
    page.counter("namespace_buffer_waits_total", "Commands that had to wait for a buffer.");
    each(&Activity::buffer_waits);
    page.counter("namespace_throttled_total", "Commands that a rate limit held back.");
    each(&Activity::throttled);
    page.gauge("namespace_commands_in_flight", "Commands that have arrived and not ended.");
    each(&Activity::in_flight);
    page.gauge("namespace_oldest_command_age_seconds", "Age of the oldest command in flight.");
    each([](const Activity& activity) { return to_seconds(activity.oldest_in_flight); });
}

void add_namespace_states(Page& page, const control::Exports& exports) {
    const disks::DiskManager::BackingDisks& all = exports.disks().all();
    page.gauge("namespace_info", "Always 1. The labels give a namespace's type and path.");
    for (const auto& [id, disk] : all) {
        page.sample(
            fmt::format("{},{},{}", namespace_labels(id), label("type", config::keyword(disk->wanted().type)),
                        label("path", state::location_of(disk->wanted()))),
            1);
    }
    page.gauge("namespace_state", "1 for the state that the namespace is in, and 0 for the others.");
    for (const auto& [id, disk] : all) {
        const std::string labels = namespace_labels(id);
        for (const disks::Condition condition : disks::all_conditions) {
            page.sample(labels + "," + label("state", name_of(condition)), disk->condition() == condition);
        }
    }
    page.gauge("namespace_flush_failed", "1 from a failed flush until the namespace is reopened.");
    for (const auto& [id, disk] : all) page.sample(namespace_labels(id), disk->flush_failed());
    page.gauge("namespace_size_bytes", "The size that hosts see.");
    for (const auto& [id, disk] : all) {
        if (disk->listed()) page.sample(namespace_labels(id), disk->listed()->size);
    }
}

void add_ssds(Page& page, const control::Exports& exports) {
    using storage::Health;
    std::vector<std::pair<std::string, Health>> all;
    for (const auto& [id, disk] : exports.disks().all()) {
        if (const std::optional<Health> health = disk->health())
            all.emplace_back(namespace_labels(id), *health);
    }
    const auto each = [&](auto value) {
        for (const auto& [labels, health] : all) page.sample(labels, std::invoke(value, health));
    };
    page.gauge("ssd_critical_warning", "The bits of the SSD's critical warning; 0 while all is well.");
    each(&Health::critical_warning);
    page.gauge("ssd_temperature_celsius", "Its composite temperature.");
    each(&Health::celsius);
    page.gauge("ssd_spare_ratio", "The part of its spare capacity that is left.");
    each([](const Health& health) { return health.percent_spare / 100.0; });
    page.gauge("ssd_wear_ratio", "The part of its rated endurance that is used; it can pass 1.");
    each([](const Health& health) { return health.percent_used / 100.0; });
    page.counter("ssd_written_bytes_total", "Bytes written in its life.");
    each(&Health::bytes_written);
    page.counter("ssd_media_errors_total", "Data errors in its life that it could not correct.");
    each(&Health::media_errors);
    page.counter("ssd_unsafe_shutdowns_total", "Times in its life that it lost power without warning.");
    each(&Health::unsafe_shutdowns);
}

void add_hosts(Page& page, const control::Observation& seen) {
    // Sorted, so that every scrape reports the same hosts when there are too many.
    std::map<std::pair<state::NamespaceId, std::string_view>, const Activity*> sorted;
    for (const target::Usage& usage : seen.usage) {
        if (!usage.host.empty()) sorted[{{usage.subsystem, usage.nsid}, usage.host}] = &usage.activity;
    }
    std::vector<Series> all;
    for (const auto& [key, activity] : sorted) {
        if (all.size() == max_host_series) break;
        all.push_back({namespace_labels(key.first) + "," + label("host", key.second), *activity});
    }
    add_traffic(page, "host", all);
    page.counter("host_latency_seconds_total", "Time from commands' arrival to their responses, summed.");
    for_each_operation(all, [&](const std::string& labels, const Traffic& traffic) {
        page.sample(labels, to_seconds(traffic.total_latency));
    });
    page.gauge("host_series_omitted", "Pairs of a host and a namespace that are past the limit on series.");
    page.sample({}, sorted.size() - all.size());
}

/// A host that has lost its last path has to show as 0, so those that are listed or have been here are added.
void add_paths(Page& page, const control::Exports& exports, const control::Observation& seen) {
    auto counts = control::count_paths(exports);
    while (counts.size() > max_host_series) counts.erase(std::prev(counts.end()));
    const auto add_absent = [&](const std::string& subsystem, const std::string& host) {
        if (counts.size() < max_host_series && !host.empty()) counts.try_emplace({subsystem, host}, 0);
    };
    for (const config::Subsystem& subsystem : exports.config().subsystems) {
        for (const config::Host& host : subsystem.hosts) add_absent(subsystem.nqn, host.nqn);
    }
    for (const target::Usage& usage : seen.usage) {
        const config::Subsystem* const subsystem = counts.contains({usage.subsystem, usage.host})
                                                       ? nullptr
                                                       : exports.config().find_subsystem(usage.subsystem);
        if (subsystem && subsystem->allow_any_host) add_absent(usage.subsystem, usage.host);
    }
    page.gauge("host_paths", "Pairs of a listener and an address of the host through which it is connected.");
    for (const auto& [names, count] : counts) {
        if (!exports.config().denies(names.second))
            page.sample(label("subsystem", names.first) + "," + label("host", names.second), count);
    }
}

void add_listeners(Page& page, const control::Exports& exports, const transport::Report& report) {
    const auto each = [&](auto value) {
        for (const control::Port& port : exports.ports())
            page.sample(label("listener", port.listener.name), value(port));
    };
    page.gauge("listener_up", "1 while it listens, and 0 while it waits.");
    each([](const control::Port& port) { return port.listening(); });
    page.gauge("listener_drained", "1 while it is drained.");
    each([&](const control::Port& port) { return exports.is_drained(port); });
    page.gauge("subsystem_drained", "1 while every listener of the subsystem is drained.");
    for (const config::Subsystem& subsystem : exports.config().subsystems)
        page.sample(label("subsystem", subsystem.nqn), control::is_drained(exports, subsystem));
    page.gauge("listener_info", "Always 1. The labels give a listener's transport and its use of TLS.");
    for (const control::Port& port : exports.ports()) {
        const config::Listener& listener = port.listener;
        page.sample(label("listener", listener.name) + "," +
                        label("transport", name_of(listener.endpoint.transport)) + "," +
                        label("tls", config::keyword(listener.tls)),
                    1);
    }
    page.gauge("connections", "Queue pairs or TCP connections that are open.");
    each([&](const control::Port& port) {
        return std::ranges::count(report.connections, port.id, &transport::ConnectionInfo::port);
    });
}

void add_connections(Page& page, const control::Exports& exports, const transport::Report& report) {
    struct Counts {
        size_t all = 0;
        size_t key_outdated = 0;
    };
    std::map<std::string, Counts> controllers;
    for (const config::Subsystem& subsystem : exports.config().subsystems) controllers[subsystem.nqn] = {};
    for (const target::ControllerInfo& controller : exports.data_plane().controllers(std::nullopt)) {
        ++controllers[controller.subsystem].all;
        controllers[controller.subsystem].key_outdated +=
            controller.key_outdated || controller.tls_key_outdated;
    }
    page.gauge("controllers", "Controllers that hosts hold.");
    for (const auto& [nqn, counts] : controllers) page.sample(label("subsystem", nqn), counts.all);
    page.gauge("controllers_key_outdated",
               "Controllers that authenticated with a key that has been replaced.");
    for (const auto& [nqn, counts] : controllers) page.sample(label("subsystem", nqn), counts.key_outdated);

    page.counter("connections_accepted_total", "Connections accepted.");
    page.sample({}, report.accepted);
    page.counter("connections_rejected_total", "Connections rejected before any Connect command.");
    page.sample({}, report.rejected);
    page.counter("disconnects_total", "Connections that have ended.");
    for (size_t reason = 0; reason < target::close_code_count; ++reason) {
        page.sample(label("reason", name_of(static_cast<target::CloseCode>(reason))),
                    report.ended_by_reason[reason]);
    }
    const target::Refusals& refusals = exports.data_plane().refusals();
    page.counter("hosts_refused_total", "Connect commands and authentications that were turned down.");
    page.sample(label("reason", "unknown_subsystem"), refusals.unknown_subsystem.load());
    page.sample(label("reason", "host_not_allowed"), refusals.host_not_allowed.load());
    page.sample(label("reason", "authentication_failed"), refusals.authentication_failed.load());
}

void add_pollers(Page& page, const control::Observation& seen) {
    const auto each = [&](auto value) {
        for (const control::PollerState& poller : seen.pollers)
            page.sample(label("poller", poller.name), value(poller));
    };
    page.counter("poller_busy_seconds_total", "Time spent awake.");
    each([](const control::PollerState& poller) { return to_seconds(poller.load.busy); });
    page.counter("poller_sleeps_total", "Times that it ran out of work and slept.");
    each([](const control::PollerState& poller) { return poller.load.sleeps; });
    page.gauge("poller_responsive", "0 while it does not answer messages.");
    each([](const control::PollerState& poller) { return poller.responsive; });

    const auto each_pool = [&](size_t transport::BufferUsage::*bytes) {
        for (size_t index = 0; index < seen.report.buffers.size(); ++index) {
            page.sample(label("poller", std::to_string(index)), seen.report.buffers[index].*bytes);
        }
    };
    page.gauge("poller_buffer_bytes", "Buffer memory that is pinned.");
    each_pool(&transport::BufferUsage::allocated);
    page.gauge("poller_buffer_limit_bytes", "The cap on buffer memory.");
    each_pool(&transport::BufferUsage::cap);
}

void add_pools(Page& page, const control::Exports& exports) {
    using rpc::PoolReport;
    const std::vector<PoolReport> all = exports.pools().current();
    const auto each_known = [&](auto member, auto... divisor) {
        for (const PoolReport& pool : all) {
            if (pool.size && std::optional(pool.*member))
                page.sample(label("pool", pool.name), (*std::optional(pool.*member) / ... / divisor));
        }
    };
    page.gauge("pool_ready", "1 while the pool can make volumes.");
    for (const PoolReport& pool : all) page.sample(label("pool", pool.name), pool.size && !pool.problem);
    page.gauge("pool_size_bytes", "The data that it can hold.");
    each_known(&PoolReport::size);
    page.gauge("pool_used_bytes", "The data that it holds.");
    each_known(&PoolReport::used);
    page.gauge("pool_metadata_used_ratio", "The part of a thin pool's metadata space that is used.");
    each_known(&PoolReport::metadata_percent, 100.0);
    page.gauge("pool_provisioned_bytes", "The sum of its volumes' sizes.");
    each_known(&PoolReport::provisioned);
    page.gauge("pool_provisioned_limit_bytes", "The cap on that sum.");
    each_known(&PoolReport::max_provisioned);
    page.gauge("pool_volumes", "Its volumes.");
    each_known(&PoolReport::volumes);
    page.gauge("pool_snapshots", "Its snapshots.");
    each_known(&PoolReport::snapshots);
}

void add_process(Page& page, const control::Service& service, const control::Observation& seen) {
    const control::Exports& exports = service.exports;
    const control::LastReload& reload = service.reloader.last();
    const Time now = exports.loop().now();
    page.gauge("build_info", "Always 1.");
    page.sample(label("version", build_version()), 1);
    page.gauge("uptime_seconds", "Time since the daemon started.");
    page.sample({}, to_seconds(now - service.started));
    page.gauge("healthy", "1 while nvmeofctl health finds nothing wrong.");
    page.sample({}, control::all_problems(exports, reload, seen).empty());
    page.gauge("config_valid", "0 while the next start would refuse the files on disk.");
    page.sample({}, service.reloader.file_check().mistakes().empty());
    page.gauge("last_reload_successful", "0 if the last reload was refused.");
    page.sample({}, !reload.refusal);
    page.gauge("last_reload_age_seconds", "Time since the last reload, or since the start.");
    page.sample({}, to_seconds(now - reload.at));
    page.counter("reloads_refused_total", "Reloads that were refused.");
    page.sample({}, reload.refused);
    page.gauge("restart_needed", "1 while a setting in the configuration waits for a restart.");
    page.sample({}, !exports.restart_needed().empty());
    page.gauge("state_writable", "0 while the state directory cannot be written.");
    page.sample({}, exports.store().problem().empty());
}

}  // namespace

std::string render(const control::Service& service, const control::Observation& seen) {
    Page page;
    add_process(page, service, seen);
    add_listeners(page, service.exports, seen.report);
    add_connections(page, service.exports, seen.report);
    add_pollers(page, seen);
    add_namespace_states(page, service.exports);
    add_namespace_activity(page, service.exports, seen);
    add_ssds(page, service.exports);
    add_pools(page, service.exports);
    add_hosts(page, seen);
    add_paths(page, service.exports, seen);
    return std::move(page).take();
}

}  // namespace nvmeofd::metrics
