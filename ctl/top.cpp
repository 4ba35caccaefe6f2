#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

#include "core/text.hpp"
#include "ctl/commands.hpp"
#include "ctl/table.hpp"

namespace nvmeofd::ctl {
namespace {

constexpr std::array command_kinds{"read", "write", "other"};

/// What happened between two samples.
struct Activity {
    struct Counts {
        double commands = 0;
        double bytes = 0;
        double errors = 0;
        double latency_seconds = 0;
    };

    std::array<Counts, command_kinds.size()> kinds;
    uint64_t in_flight = 0;
    double oldest_seconds = 0;

    /// `before` is null for an entry that is new.
    void add(const Json& now, const Json* before) {
        // Counters start again when a namespace is removed and added.
        const auto went_back = [&](const char* kind) {
            return now.at(kind).at("commands") < before->at(kind).at("commands");
        };
        if (before && std::any_of(command_kinds.begin(), command_kinds.end(), went_back)) before = nullptr;
        for (size_t index = 0; index < kinds.size(); ++index) {
            const auto growth = [&, kind = command_kinds[index]](const char* counter) {
                return now.at(kind).at(counter).get<double>() -
                       (before ? before->at(kind).at(counter).get<double>() : 0);
            };
            kinds[index].commands += growth("commands");
            kinds[index].bytes += growth("bytes");
            kinds[index].errors += growth("errors");
            kinds[index].latency_seconds += growth("latency_seconds");
        }
        in_flight += now.at("in_flight").get<uint64_t>();
        oldest_seconds = std::max(oldest_seconds, now.at("oldest_in_flight_seconds").get<double>());
    }

    /// A hung disk completes nothing, so the age of the oldest command ranks before the command count.
    auto rank() const {
        return std::pair(std::floor(oldest_seconds),
                         kinds[0].commands + kinds[1].commands + kinds[2].commands);
    }

    Json rates(Json entry, double seconds) const {
        for (size_t index = 0; index < kinds.size(); ++index) {
            const Counts& counts = kinds[index];
            entry[command_kinds[index]] = {
                {"iops", counts.commands / seconds},
                {"bytes_per_second", counts.bytes / seconds},
                {"latency_seconds",
                 counts.commands > 0 ? Json(counts.latency_seconds / counts.commands) : Json()},
                {"errors", static_cast<uint64_t>(counts.errors)}};
        }
        entry["in_flight"] = in_flight;
        entry["oldest_in_flight_seconds"] = oldest_seconds;
        return entry;
    }
};

/// `activities` is keyed by the members that name each entry. The busiest comes first.
Json ranked_rates(const std::map<Json, Activity>& activities, double seconds) {
    std::vector<std::pair<Json, Activity>> order(activities.begin(), activities.end());
    std::ranges::stable_sort(order, std::greater(), [](const auto& entry) { return entry.second.rank(); });
    Json entries = Json::array();
    for (const auto& [names, activity] : order) entries.push_back(activity.rates(names, seconds));
    return entries;
}

Json poller_loads(const Json& before, const Json& now, double seconds) {
    Json loads = Json::array();
    for (size_t index = 0; index < std::min(before.size(), now.size()); ++index) {
        const double busy =
            now[index].at("busy_seconds").get<double>() - before[index].at("busy_seconds").get<double>();
        loads.push_back({{"index", now[index].at("index")},
                         {"cpu", now[index].at("cpu")},
                         {"load", std::clamp(busy / seconds, 0.0, 1.0)}});
    }
    return loads;
}

Json compare_samples(const Json& before, const Json& now) {
    const auto key = [](const Json& use) {
        return Json{use.at("subsystem"), use.at("nsid"), use.at("host")};
    };
    double seconds = now.at("time_seconds").get<double>() - before.at("time_seconds").get<double>();
    std::map<Json, const Json*> earlier;
    if (seconds > 0) {
        for (const Json& use : before.at("usage")) earlier[key(use)] = &use;
    } else {
        seconds = std::max(now.at("time_seconds").get<double>(), 1e-3);  // the daemon has restarted
    }
    std::map<Json, Activity> namespaces;
    std::map<Json, Activity> hosts;
    for (const Json& use : now.at("usage")) {
        // This sum grows by a whole history when a host that left long ago is folded into it.
        if (use.at("host").is_null()) continue;
        const Json* previous = earlier[key(use)];
        namespaces[{{"subsystem", use.at("subsystem")},
                    {"nsid", use.at("nsid")},
                    {"path", use.value("path", Json())}}]
            .add(use, previous);
        hosts[{{"host", use.at("host")}}].add(use, previous);
    }
    return {{"interval_seconds", seconds},
            {"namespaces", ranked_rates(namespaces, seconds)},
            {"hosts", ranked_rates(hosts, seconds)},
            {"pollers", poller_loads(before.at("pollers"), now.at("pollers"), seconds)}};
}

std::string name_cell(const Json& entry) {
    if (entry.contains("host")) return cell(entry["host"]);
    return entry["path"].is_null() ? cell(entry["subsystem"]) + " " + cell(entry["nsid"])
                                   : cell(entry["path"]);
}

void print_rates(const Context& context, const Json& entries, const char* heading, size_t most_rows) {
    Table table({heading, ">READ/s", ">BYTES/s", ">LATENCY", ">WRITE/s", ">BYTES/s", ">LATENCY", ">OTHER/s",
                 ">ERRORS", ">IN FLIGHT", ">OLDEST"});
    for (size_t index = 0; index < std::min(entries.size(), most_rows); ++index) {
        const Json& entry = entries[index];
        std::vector<std::string> cells{name_cell(entry)};
        uint64_t errors = 0;
        for (const std::string_view kind : command_kinds) {
            const Json& rates = entry[std::string(kind)];
            errors += rates["errors"].get<uint64_t>();
            cells.push_back(fmt::format("{:.0f}", rates["iops"].get<double>()));
            if (kind == "other") continue;
            cells.push_back(format_bytes(rates["bytes_per_second"]));
            cells.push_back(rates["latency_seconds"].is_null() ? "-"
                                                               : format_latency(rates["latency_seconds"]));
        }
        cells.insert(cells.end(),
                     {std::to_string(errors), cell(entry["in_flight"]),
                      entry["in_flight"] == 0 ? "-" : format_latency(entry["oldest_in_flight_seconds"])});
        table.add(std::move(cells));
    }
    if (entries.size() > most_rows) table.remark(fmt::format("and {} more", entries.size() - most_rows));
    table.print(context.console.out);
    context.say("");
}

void print_frame(const Context& context, const Json& frame) {
    size_t most_rows = SIZE_MAX;
    if (context.console.is_terminal && context.call.count.value_or(0) != 1) {
        constexpr int other_lines = 9;
        winsize window{};
        if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) && window.ws_row) {
            // There are two tables, and a long name takes a line of its own.
            most_rows = std::max((window.ws_row - other_lines) / 4, 1);
        }
        context.console.out << "\x1b[H\x1b[J";
    }
    std::vector<std::string> loads;
    for (const Json& poller : frame["pollers"])
        loads.push_back(fmt::format("{:.0f}%", poller["load"].get<double>() * 100));
    context.console.out << fmt::format("Poller load: {}\n\n", fmt::join(loads, " "));
    if (frame["namespaces"].empty()) return context.say("No host has used a namespace yet.");
    print_rates(context, frame["namespaces"], "NAMESPACE", most_rows);
    print_rates(context, frame["hosts"], "HOST", most_rows);
}

}  // namespace

int show_top(const Context& context) {
    const Json request{{"command", "statistics"}};
    const unsigned count = context.call.count.value_or(context.console.is_terminal ? 0 : 1);
    Json before = context.ask(request);
    for (unsigned shown = 0; (count == 0 || shown < count) && context.console.out.flush(); ++shown) {
        std::this_thread::sleep_for(std::chrono::duration<double>(context.call.interval_seconds));
        Json now = context.ask(request);
        const Json frame = compare_samples(before, now);
        if (context.call.json) {
            context.console.out << frame.dump(-1, ' ', true) << '\n';
        } else {
            print_frame(context, frame);
        }
        before = std::move(now);
    }
    return exit_ok;
}

}  // namespace nvmeofd::ctl
