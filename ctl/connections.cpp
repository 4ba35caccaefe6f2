#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "ctl/commands.hpp"
#include "ctl/table.hpp"

namespace nvmeofd::ctl {
namespace {

constexpr size_t closed_rows_shown = 20;

/// A controller's queues, summed up.
struct QueueSummary {
    std::set<unsigned> traffic_classes;
    std::set<unsigned> pollers;
};

std::string controller_key(const Json& entry) {
    return fmt::format("{} {}", cell(entry, "controller_id"), cell(entry, "subsystem"));
}

std::string numbers_cell(const std::set<unsigned>& numbers) {
    return numbers.empty() ? "-" : fmt::to_string(fmt::join(numbers, ","));
}

std::string authentication_cell(const Json& controller) {
    if (controller.value("key_outdated", false)) return "OLD KEY";
    if (controller.value("tls", false)) return controller.at("authenticated") == true ? "yes, TLS" : "TLS";
    return controller.at("authenticated") == true ? "yes" : "no";
}

std::string peer_cell(const Json& entry) {
    return (entry.value("transport", "") == "tcp" ? "tcp://" : "") + cell(entry, "peer");
}

/// For TCP, what protects the connection.
std::string provider_cell(const Json& queue) {
    std::vector<std::string_view> parts;
    for (const char* const name : {"tls", "header_digest", "data_digest"}) {
        if (queue.value(name, false)) parts.emplace_back(name);
    }
    return parts.empty() ? cell(queue, "provider") : fmt::to_string(fmt::join(parts, ","));
}

std::string subsystem_remark(const Json& controller) {
    std::vector<std::string> disks;
    for (const Json& disk : controller.value("disks", Json::array()))
        disks.push_back(disk.at("path").is_null() ? "namespace " + cell(disk, "nsid") : cell(disk, "path"));
    if (controller.value("more_disks", false)) disks.emplace_back("and more");
    return fmt::format("to {}{}{}", cell(controller, "subsystem"), disks.empty() ? "" : ": ",
                       fmt::join(disks, ", "));
}

void print_table(const Context& context, const Table& table) {
    if (table.empty()) return context.say("No host is connected.");
    table.print(context.console.out);
}

void print_controllers(const Context& context, const Json& result) {
    std::map<std::string, QueueSummary> summaries;
    size_t unnamed = 0;
    for (const Json& connection : result.at("connections")) {
        unnamed += connection.at("subsystem").is_null();
        QueueSummary& summary = summaries[controller_key(connection)];
        const Json& traffic_class = connection.at("traffic_class");
        const Json& poller = connection.at("poller");
        if (!traffic_class.is_null()) summary.traffic_classes.insert(traffic_class.get<unsigned>());
        if (!poller.is_null()) summary.pollers.insert(poller.get<unsigned>());
    }
    Table table({"HOST", "FROM", "LISTENER", ">ID", ">QUEUES", ">CLASS", "POLLERS", "AUTH", ">AGE"});
    for (const Json& controller : result.at("controllers")) {
        const QueueSummary& summary = summaries[controller_key(controller)];
        table.add({cell(controller, "host"), peer_cell(controller), cell(controller, "listener"),
                   cell(controller, "controller_id"), cell(controller, "io_queues"),
                   numbers_cell(summary.traffic_classes), numbers_cell(summary.pollers),
                   authentication_cell(controller), format_age(controller.at("age_seconds"))});
        table.remark(subsystem_remark(controller));
    }
    print_table(context, table);
    if (unnamed)
        context.say(count_of(unnamed, "connection") + " without a Connect command yet: see --queues.");
}

void print_connected_hosts(const Context& context, const Json& controllers) {
    std::set<std::string> lines;
    for (const Json& controller : controllers) {
        if (cell(controller, "subsystem") != spec::discovery_nqn)
            lines.insert(cell(controller, "host") + " " + subsystem_remark(controller));
    }
    for (const std::string& line : lines) context.say(line);
}

void print_queues(const Context& context, const Json& connections) {
    Table table({"HOST", "FROM", "SUBSYSTEM", ">ID", ">QUEUE", ">ENTRIES", ">CLASS", "POLLER", "DEVICE",
                 "PROVIDER", ">AGE"});
    for (const Json& queue : connections) {
        table.add({cell(queue, "host"), peer_cell(queue), cell(queue, "subsystem"),
                   cell(queue, "controller_id"), cell(queue, "queue_id"), cell(queue, "entries"),
                   cell(queue, "traffic_class"),
                   queue.at("poller").is_null() ? "admin" : cell(queue, "poller"), cell(queue, "device"),
                   provider_cell(queue), format_age(queue.at("age_seconds"))});
    }
    print_table(context, table);
}

/// The queues of one controller end together and mostly for one reason, so they share a row.
std::vector<std::pair<const Json*, size_t>> group_closed(const Json& ended, bool each_queue) {
    std::vector<std::pair<const Json*, size_t>> groups;
    std::map<std::string, size_t> positions;
    for (const Json& queue : ended) {
        const std::string key = fmt::format("{} {}", cell(queue, "reason"), controller_key(queue));
        if (each_queue || queue.at("subsystem").is_null() || positions.emplace(key, groups.size()).second) {
            groups.emplace_back(&queue, 1);
        } else {
            ++groups[positions.at(key)].second;
        }
    }
    if (!each_queue && groups.size() > closed_rows_shown)
        groups.erase(groups.begin(), groups.end() - closed_rows_shown);
    return groups;
}

void print_closed(const Context& context, const Json& ended) {
    if (ended.empty()) return;
    Table table({">ENDED", "HOST", "FROM", ">ID", ">QUEUES", ">LASTED", "REASON"});
    for (const auto& [first, count] : group_closed(ended, context.call.queues)) {
        const Json& queue = *first;
        table.add({format_age(queue.at("ended_seconds_ago")) + " ago", cell(queue, "host"), peer_cell(queue),
                   cell(queue, "controller_id"), std::to_string(count), format_age(queue.at("age_seconds")),
                   cell(queue, "reason")});
        if (!queue.at("subsystem").is_null()) table.remark(subsystem_remark(queue));
        if (const Json& detail = queue.at("detail"); !detail.is_null() && !cell(detail).empty()) {
            table.remark(cell(detail));
        }
    }
    context.say("");
    table.print(context.console.out);
}

}  // namespace

int show_connections(const Context& context) {
    const Json result = context.ask();
    if (context.printed_as_json(result)) return exit_ok;
    if (context.call.by_host) {
        print_connected_hosts(context, result.at("controllers"));
        return exit_ok;
    }
    if (context.call.queues) {
        print_queues(context, result.at("connections"));
    } else {
        print_controllers(context, result);
    }
    print_closed(context, result.at("recently_ended"));
    return exit_ok;
}

}  // namespace nvmeofd::ctl
