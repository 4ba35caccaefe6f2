// status, health and config show.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.hpp"
#include "ctl/commands.hpp"
#include "ctl/table.hpp"

namespace nvmeofd::ctl {
namespace {

std::string list_or(const std::vector<std::string>& items, const char* otherwise) {
    return items.empty() ? otherwise : fmt::to_string(fmt::join(items, ", "));
}

void print_daemon(const Context& context, const Json& status) {
    context.say(fmt::format("nvmeofd {}, process {}, up {}, configured by {}", cell(status, "version"),
                            cell(status, "pid"), format_age(status.at("uptime_seconds")),
                            cell(status, "config_file")));
    if (const Json& reload = status.at("last_reload"); !reload.is_null() && reload.at("ok") == false) {
        context.say(fmt::format("The last reload, {} ago, was refused: {}",
                                format_age(reload.at("seconds_ago")), cell(reload, "message")));
    }
    if (!status.at("state_problem").is_null()) context.say("State: " + cell(status, "state_problem"));
    if (status.value("last_good", false))
        context.say("It runs on the last good configuration: correct the files, and reload.");
    for (const Json& host : status.value("denied_hosts", Json::array()))
        context.say("Denied on every subsystem: " + cell(host));
    for (const Json& setting : status.at("restart_needed")) context.say("Pending: " + cell(setting));
}

void print_listeners(const Context& context, const Json& status) {
    Table table({"LISTENER", "ADDRESS", "STATE", "DEVICE", ">CONNECTIONS"});
    for (const Json& listener : status.at("listeners")) {
        table.add({cell(listener, "name"), endpoint_of(listener).text(),
                   cell(listener, "state") + (listener.at("drained") == true ? ", drained" : ""),
                   cell(listener, "device"), cell(listener, "connections")});
        if (!listener.at("problem").is_null()) table.remark(cell(listener, "problem"));
        if (listener.value("tls", "off") != "off") table.remark("TLS is " + cell(listener, "tls"));
        if (!listener.value("subsystems", Json()).is_null())
            table.remark("serves only the subsystems that ask for it");
        if (const Json problem = listener.value("discovery_problem", Json()); !problem.is_null())
            table.remark(cell(problem));
        for (const Json& group : listener.at("ana")) {
            table.remark(fmt::format("ANA group {}: {}", cell(group, "group"), cell(group, "state")));
        }
    }
    context.say("");
    if (table.empty()) return context.say("There is no listener.");
    table.print(context.console.out);
    for (const Json& referral : status.at("referrals"))
        context.say("Referral to " + endpoint_of(referral).text());
}

void add_limits(std::vector<std::string>& traits, const Json& qos) {
    if (!qos.at("iops").is_null()) traits.push_back(fmt::format("at most {} IOPS", cell(qos, "iops")));
    if (!qos.at("bandwidth").is_null())
        traits.push_back(fmt::format("at most {}/s", size_cell(qos.at("bandwidth"))));
}

/// What sets a namespace apart from a plain one.
std::string traits_of(const Json& space) {
    std::vector<std::string> traits;
    if (space.at("flush_failed") == true) traits.emplace_back("FLUSH FAILED");
    if (space.at("read_only") == true) traits.emplace_back("read-only");
    if (space.at("write_protected") == true) traits.emplace_back("write-protected");
    if (space.at("access") == "buffered") traits.emplace_back("buffered");
    if (space.at("access") == "standby") traits.emplace_back("standby");
    if (space.at("ana_group") != 1) traits.push_back("ANA group " + cell(space, "ana_group"));
    add_limits(traits, space.at("qos"));
    return list_or(traits, "");
}

void add_namespace_remarks(Table& table, const Json& space) {
    if (!space.at("problem").is_null()) table.remark(cell(space, "problem"));
    if (const Json smart = space.value("smart", Json()); !smart.is_null()) {
        table.remark(fmt::format("SMART: {}, {}% worn, {}% spare, {} C, {}",
                                 list_or(smart.at("critical_warnings"), "no warning"),
                                 cell(smart, "percent_used"), cell(smart, "percent_spare"),
                                 cell(smart, "celsius"), count_of(smart.at("media_errors"), "media error")));
    }
    if (!space.at("hosts").is_null()) {
        std::vector<std::string> hosts;
        for (const Json& host : space.at("hosts")) {
            hosts.push_back(cell(host, "nqn") + (host.at("read_only") == true ? " (read-only)" : ""));
        }
        table.remark("visible to " + list_or(hosts, "no host"));
    }
    const Json& reservations = space.at("reservations");
    if (reservations.is_null()) return;
    for (const Json& registrant : reservations.at("registrants")) {
        table.remark(fmt::format("{} {}, key {}",
                                 registrant.at("holder") == true
                                     ? fmt::format("reserved ({}) by", cell(reservations, "type"))
                                     : "registered by",
                                 cell(registrant, "host"), cell(registrant, "key")));
    }
}

void print_hosts(const Context& context, const Json& subsystem) {
    const bool needs_keys = subsystem.value("require_authentication", false);
    if (needs_keys) context.say("  Only hosts that have a key may connect.");
    if (subsystem.at("allow_any_host") == true && !needs_keys) {
        context.say("  Any host may connect.");
    } else if (subsystem.at("hosts").empty()) {
        const bool is_volume = !subsystem.value("volume", Json()).is_null();
        context.say(
            fmt::format("  No host may connect: see `nvmeofctl {}`.", is_volume ? "volume attach" : "allow"));
    }
    Table table({"HOST", "AUTHENTICATION", ">CONTROLLERS", ""});
    for (const Json& host : subsystem.at("hosts")) {
        std::string authentication = cell(host, "authentication");
        if (host.value("tls", false))
            authentication = authentication == "none" ? "TLS" : fmt::format("{}, TLS", authentication);
        std::vector<std::string> traits;
        if (host.value("denied", false)) traits.emplace_back("DENIED");
        if (host.contains("qos")) add_limits(traits, host.at("qos"));
        table.add({cell(host, "nqn"), authentication, cell(host, "controllers"), list_or(traits, "")});
    }
    if (!table.empty()) table.print(context.console.out, "  ");
}

void print_subsystem(const Context& context, const Json& subsystem) {
    context.say("");
    context.say("Subsystem " + cell(subsystem, "nqn"));
    if (!subsystem.value("volume", Json()).is_null()) context.say("  Volume " + cell(subsystem, "volume"));
    context.say(fmt::format("  Serial {}, {}, on {}", cell(subsystem, "serial"),
                            count_of(subsystem.at("controllers"), "controller"),
                            list_or(subsystem.at("listeners"), "no listener")));
    print_hosts(context, subsystem);
    Table table({">NSID", "STATE", "TYPE", ">SIZE", ">BLOCK", "PATH", ""});
    for (const Json& space : subsystem.at("namespaces")) {
        table.add({cell(space, "nsid"), cell(space, "state"), cell(space, "type"),
                   size_cell(space.at("size")), cell(space, "block_size"), cell(space, "path"),
                   traits_of(space)});
        add_namespace_remarks(table, space);
    }
    if (table.empty()) return context.say("  It has no namespace.");
    table.print(context.console.out, "  ");
}

void print_pollers(const Context& context, const Json& pollers) {
    Table table({">POLLER", ">CPU", "STATE", "BUFFERS"});
    for (const Json& poller : pollers) {
        table.add({cell(poller, "index"), cell(poller, "cpu"),
                   poller.at("responsive") == true ? "running" : "NOT ANSWERING",
                   fmt::format("{} of {}", size_cell(poller.at("buffer_bytes")),
                               size_cell(poller.at("buffer_cap")))});
    }
    context.say("");
    table.print(context.console.out);
}

}  // namespace

int show_status(const Context& context) {
    const Json status = context.ask();
    if (context.printed_as_json(status)) return exit_ok;
    print_daemon(context, status);
    print_listeners(context, status);
    for (const Json& subsystem : status.at("subsystems")) print_subsystem(context, subsystem);
    if (status.at("subsystems").empty())
        context.console.out << "\nNothing is exported: see `nvmeofctl export`.\n";
    if (const Json pools = status.value("pools", Json::array()); !pools.empty()) {
        context.say("");
        print_pools(context, pools);
    }
    print_pollers(context, status.at("pollers"));
    return exit_ok;
}

int show_health(const Context& context) {
    const Json health = context.ask();
    const bool healthy = health.at("healthy");
    if (!context.printed_as_json(health)) {
        context.say(healthy ? "healthy" : "unhealthy");
        for (const Json& problem : health.at("problems")) context.say("  " + cell(problem));
        for (const Json& warning : health.value("warnings", Json::array()))
            context.say("  warning: " + cell(warning));
    }
    const bool has_warnings = !health.value("warnings", Json::array()).empty();
    return healthy && !(context.call.strict && has_warnings) ? exit_ok : exit_failed;
}

int show_config(const Context& context) {
    const std::string text = context.ask().at("text");
    context.console.out << text;
    if (!context.call.secrets && text.find("\"(redacted)\"") != std::string::npos) {
        context.warn(
            "nvmeofctl: keys are left out, so this cannot be loaded; add --secrets, or use `nvmeofctl "
            "backup`");
    }
    return exit_ok;
}

}  // namespace nvmeofd::ctl
