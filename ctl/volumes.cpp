// The commands that go to the volume service, and `certificates`.

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <thread>

#include "core/text.hpp"
#include "ctl/commands.hpp"
#include "ctl/connect_lines.hpp"
#include "ctl/table.hpp"
#include "https/certificates.hpp"

namespace nvmeofd::ctl {
namespace {

/// Repeats the request while another operation is in its way.
Json ask_service(const Context& context, const Json& request) {
    using Steady = std::chrono::steady_clock;
    const auto deadline = Steady::now() + std::chrono::duration<double>(context.timeout_seconds);
    for (;;) {
        try {
            return ask_volume_service(context.call.socket, request, context.timeout_seconds);
        } catch (const Refusal& refusal) {
            if (refusal.kind() != "busy" || Steady::now() >= deadline) throw;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
}

Json ask_all_pages(const Context& context, Json request, const std::string& key) {
    Json all = Json::array();
    do {
        Json page = ask_service(context, request);
        for (Json& entry : page.at(key)) all.push_back(std::move(entry));
        request["after"] = page.value("next", Json());
    } while (!request["after"].is_null());
    return {{key, std::move(all)}};
}

void print_volumes(const Context& context, const Json& volumes) {
    Table table({"VOLUME", "STATE", ">SIZE", "SOURCE"});
    for (const Json& volume : volumes) {
        table.add({cell(volume, "id"), cell(volume, "state"), size_cell(volume.at("size")),
                   cell(volume, "source")});
        if (!volume.at("problem").is_null()) table.remark(cell(volume, "problem"));
        for (const Json& host : volume.at("hosts")) {
            table.remark(fmt::format("attached to {}{}{}", cell(host, "nqn"),
                                     host.at("read_only") == true ? ", read-only" : "",
                                     host.at("shared") == true ? ", shared" : ""));
        }
    }
    table.empty() ? context.say("There is no volume.") : table.print(context.console.out);
}

void print_snapshots(const Context& context, const Json& snapshots) {
    Table table({"SNAPSHOT", "STATE", ">SIZE", "CREATED (UTC)"});
    for (const Json& snapshot : snapshots) {
        table.add(
            {cell(snapshot, "id"), cell(snapshot, "state"), size_cell(snapshot.at("size")),
             fmt::format("{:%Y-%m-%d %H:%M:%S}", fmt::gmtime(snapshot.at("created").get<std::time_t>()))});
    }
    table.empty() ? context.say("There is no snapshot.") : table.print(context.console.out);
}

int list(const Context& context) {
    const std::string key = context.call.command + 's';
    const Json result = ask_all_pages(context, request_for(context.call), key);
    if (context.printed_as_json(result)) return exit_ok;
    (key == "pools"     ? print_pools
     : key == "volumes" ? print_volumes
                        : print_snapshots)(context, result.at(key));
    return exit_ok;
}

std::string describe_change(const Invocation& call, const Json& result) {
    if (call.action == "delete")
        return "there is no " + call.target + (result.at("changed") == true ? " any more" : "");
    if (call.action == "detach")
        return fmt::format("{} is not attached to {}", call.target, call.host.value_or("any host"));
    if (call.command == "snapshot") return count_of(call.operands.size(), "snapshot") + " ready";
    return fmt::format("{} ({}) is {}", call.target, size_cell(result.at("volume").at("size")),
                       call.host ? "attached to " + *call.host : cell(result.at("volume"), "state"));
}

/// In the shape of the result of `export`.
std::vector<ConnectLines> connect_lines_of(const Json& volume, const std::string& host) {
    Json exported = volume;
    exported["allow_any_host"] = false;
    exported["authentication"] = volume.at("hosts");
    for (Json& entry : exported["authentication"]) entry["host"] = entry.at("nqn");
    return connect_lines(exported, {host});
}

}  // namespace

void print_pools(const Context& context, const Json& pools) {
    Table table({"POOL", "TYPE", ">SIZE", ">USED", ">PROVISIONED", ">LIMIT", ">VOLUMES", ">SNAPSHOTS"});
    for (const Json& pool : pools) {
        table.add({cell(pool, "name"), cell(pool, "type"), size_cell(pool.at("size")),
                   size_cell(pool.at("used")), size_cell(pool.at("provisioned")),
                   size_cell(pool.at("max_provisioned")), cell(pool, "volumes"),
                   pool.at("can_snapshot") == false ? "cannot" : cell(pool, "snapshots")});
        for (const char* key : {"problem", "warning"}) {
            if (!pool.at(key).is_null()) table.remark(cell(pool, key));
        }
    }
    table.empty() ? context.say(R"(There is no pool; add "pools" to the configuration, and reload.)")
                  : table.print(context.console.out);
}

int manage_volumes(const Context& context) {
    const Invocation& call = context.call;
    if (call.action == "list") return list(context);
    Json result = ask_service(context, request_for(call));
    if (call.dry_run) return print_outcome(context, result);
    std::vector<ConnectLines> connect;
    if (call.host && call.action != "detach") {
        connect = connect_lines_of(result.at("volume"), *call.host);
        result["connect"] = commands_in(connect);
    }
    if (context.printed_as_json(result)) return exit_ok;
    context.say(fmt::format("{}: {}", result.at("changed") == true ? "Done" : "Nothing changed",
                            describe_change(call, result)));
    print_connect_lines(context, connect);
    return exit_ok;
}

int make_certificates(const Context& context) {
    const Invocation& call = context.call;
    const std::string folder = call.target.empty() ? config::RemoteManagement{}.certificates : call.target;
    const auto written = https::make_certificates(
        {std::filesystem::absolute(folder), call.server_names, call.clients, call.dry_run});
    const auto effects =
        config::collect<std::string>(written, [](const auto& path) { return "write " + path.native(); });
    return print_outcome(context, {{"changed", !written.empty()},
                                   {"dry_run", call.dry_run},
                                   {"effects", effects},
                                   {"warnings", Json::array()},
                                   {"problems", Json::array()}});
}

}  // namespace nvmeofd::ctl
