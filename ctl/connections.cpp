#include <fmt/format.h>

#include <set>

#include "daemon/ctl/commands.hpp"
#include "daemon/ctl/table.hpp"

namespace nvmeofd::ctl {
namespace {

constexpr size_t endings_shown = 20;

/// A controller's queues, summed up.
struct QueueSummary {
    std::set<unsigned> traffic_classes;
    std::set<unsigned> pollers;
};

std::string controller_key(const Json& entry) {
    return fmt::format("{} {}", cell(entry.at("controller_id")), cell(entry.at("subsystem")));
}

std::string numbers_cell(const std::set<unsigned>& numbers) {
    return numbers.empty() ? "-" : fmt::to_string(fmt::join(numbers, ","));
}

void print_controllers(const Context& context, const Json& result) {
    std::map<std::string, QueueSummary> summaries;
    size_t unnamed = 0;
    for (const Json& connection : result.at("connections")) {
        unnamed += connection.at("subsystem").is_null();
        QueueSummary& summary = summaries[controller_key(connection)];
        const Json& traffic_class = connection.at("traffic_class");
        if (!traffic_class.is_null()) summary.traffic_classes.insert(traffic_class.get<unsigned>());
        if (!connection.at("poller").is_null())
            summary.pollers.insert(connection.at("poller").get<unsigned>());
    }
    Table table(
        {"HOST", "FROM", "LISTENER", "SUBSYSTEM", ">ID", ">QUEUES", ">CLASS", "POLLERS", "AUTH", ">AGE"});
    for (const Json& controller : result.at("controllers")) {
        const QueueSummary& summary = summaries[controller_key(controller)];
        table.add({cell(controller.at("host")), cell(controller.at("peer")), cell(controller.at("listener")),
                   cell(controller.at("subsystem")), cell(controller.at("controller_id")),
                   cell(controller.at("io_queues")), numbers_cell(summary.traffic_classes),
                   numbers_cell(summary.pollers), controller.at("authenticated") == true ? "yes" : "no",
                   format_age(controller.at("age_seconds"))});
    }
    if (table.empty()) {
        context.say("No host is connected.");
    } else {
        table.print(context.console.out);
    }
    if (unnamed)
        context.say(count_of(unnamed, "connection") + " without a Connect command yet: see --queues.");
}

void print_queues(const Context& context, const Json& connections) {
    Table table({"HOST", "FROM", "SUBSYSTEM", ">ID", ">QUEUE", ">ENTRIES", ">CLASS", "POLLER", "DEVICE",
                 "PROVIDER", ">AGE"});
    for (const Json& queue : connections) {
        table.add({cell(queue.at("host")), cell(queue.at("peer")), cell(queue.at("subsystem")),
                   cell(queue.at("controller_id")), cell(queue.at("queue_id")), cell(queue.at("entries")),
                   cell(queue.at("traffic_class")),
                   queue.at("poller").is_null() ? "admin" : cell(queue.at("poller")),
                   cell(queue.at("device")), cell(queue.at("provider")),
                   format_age(queue.at("age_seconds"))});
    }
    if (table.empty()) return context.say("No host is connected.");
    table.print(context.console.out);
}

/// The queues of one controller end together and mostly for one reason, so they share a row.
std::vector<std::pair<const Json*, size_t>> group_endings(const Json& ended, bool each_queue) {
    std::vector<std::pair<const Json*, size_t>> groups;
    std::map<std::string, size_t> positions;
    for (const Json& queue : ended) {
        const std::string key = fmt::format("{} {}", cell(queue.at("reason")), controller_key(queue));
        if (each_queue || queue.at("subsystem").is_null() || positions.emplace(key, groups.size()).second) {
            groups.emplace_back(&queue, 1);
        } else {
            ++groups[positions.at(key)].second;
        }
    }
    if (!each_queue && groups.size() > endings_shown)
        groups.erase(groups.begin(), groups.end() - endings_shown);
    return groups;
}

void print_endings(const Context& context, const Json& ended) {
    if (ended.empty()) return;
    Table table({">ENDED", "HOST", "FROM", "SUBSYSTEM", ">ID", ">QUEUES", ">LASTED", "REASON"});
    for (const auto& [first, count] : group_endings(ended, context.call.queues)) {
        const Json& queue = *first;
        table.add({format_age(queue.at("ended_seconds_ago")) + " ago", cell(queue.at("host")),
                   cell(queue.at("peer")), cell(queue.at("subsystem")), cell(queue.at("controller_id")),
                   std::to_string(count), format_age(queue.at("age_seconds")), cell(queue.at("reason"))});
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
    if (context.call.queues) {
        print_queues(context, result.at("connections"));
    } else {
        print_controllers(context, result);
    }
    print_endings(context, result.at("recently_ended"));
    return exit_ok;
}

}  // namespace nvmeofd::ctl
