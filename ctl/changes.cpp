// The commands that change something, and how each tells what it did.

#include <fmt/format.h>

#include <chrono>
#include <thread>

#include "core/text.hpp"
#include "daemon/ctl/commands.hpp"
#include "daemon/ctl/table.hpp"
#include "daemon/doctor/inventory.hpp"
#include "daemon/doctor/shell.hpp"

namespace nvmeofd::ctl {
namespace {

using doctor::shell_word;

const char* outcome(const Json& result) {
    return result.at("changed") == true ? "Done" : "Nothing changed";
}

/// Leaves out advice to list hosts by hand: `export` has its own, and after `deny` it is meant.
void print_edit_warnings(const Context& context, const Json& result) {
    for (const Json& warning : result.at("warnings")) {
        const std::string text = cell(warning);
        if (text.find("it admits no host") == std::string::npos) context.warn("warning: " + text);
    }
}

void print_plan(const Context& context, const Json& plan) {
    for (const Json& warning : plan.at("warnings")) context.warn("warning: " + cell(warning));
    if (plan.at("changes").empty()) return context.say("Nothing to change.");
    context.say(fmt::format("{} {}:", context.call.dry_run ? "A reload would make" : "Reloaded, with",
                            count_of(plan.at("changes").size(), "change")));
    for (const Json& change : plan.at("changes")) {
        context.say("  " + cell(change.at("description")));
        for (const Json& host : change.at("hosts"))
            context.say("    affects the connected host " + cell(host));
    }
}

std::vector<std::string> connect_commands(const Json& exported) {
    std::vector<std::string> commands;
    for (const Json& listener : exported.at("listeners")) {
        const config::Endpoint endpoint{listener.at("address"), listener.at("port")};
        std::vector<std::string> addresses{endpoint.address};
        if (endpoint.is_wildcard())
            addresses = doctor::reachable_addresses(*doctor::local_machine(), endpoint);
        for (const std::string& address : addresses) {
            commands.push_back(fmt::format("nvme connect -t rdma -a {} -s {} -n {} --ctrl-loss-tmo=-1",
                                           shell_word(address), endpoint.port,
                                           shell_word(cell(exported.at("subsystem")))));
        }
    }
    return commands;
}

void print_export(const Context& context, const Json& result) {
    print_edit_warnings(context, result);
    const std::string subsystem = cell(result.at("subsystem"));
    context.say(
        fmt::format("{} {}{} as namespace {} of {}",
                    result.at("changed") == true ? "Exported" : "Nothing changed: already exporting",
                    cell(result.at("path")),
                    result.at("size").is_null() ? "" : fmt::format(" ({})", format_bytes(result.at("size"))),
                    cell(result.at("nsid")), subsystem));
    if (result.at("allow_any_host") == false && result.at("hosts").empty()) {
        context.say("No host may connect yet. Allow one, by the NQN in its /etc/nvme/hostnqn:");
        context.say(fmt::format("  nvmeofctl allow {} HOST_NQN", shell_word(subsystem)));
    }
    if (result.at("connect").empty()) {
        return context.say("No listener is on an active RDMA port yet: see `nvmeofctl doctor`.");
    }
    context.say("On the host, run:");
    for (const Json& command : result.at("connect")) context.say("  " + cell(command));
}

void print_namespace_state(const Context& context, const Json& result) {
    if (context.printed_as_json(result)) return;
    std::string state = cell(result.at("state"));
    if (state == "disabled") {
        if (result.at("closed") == true) state += ", and its disk is closed";
    } else if (!result.at("problem").is_null()) {
        state += ": " + cell(result.at("problem"));
    }
    context.say(fmt::format("{}: namespace {} of {} is {}", outcome(result), cell(result.at("nsid")),
                            cell(result.at("subsystem")), state));
}

std::string describe_edit(const Invocation& call) {
    if (call.command == "unexport") {
        return fmt::format(
            "{} is not exported",
            call.nsid ? fmt::format("namespace {} of {}", *call.nsid, call.target) : call.target);
    }
    const bool allowed = call.command == "allow";
    if (call.host) return fmt::format("{} may {}use {}", *call.host, allowed ? "" : "not ", call.target);
    return fmt::format("{} may use {}", allowed ? "any host" : "only listed hosts", call.target);
}

}  // namespace

int reload(const Context& context) {
    const Json plan = context.ask();
    const bool blocked = context.call.dry_run && !context.call.force && plan.at("needs_force") == true;
    if (!context.printed_as_json(plan)) {
        print_plan(context, plan);
        if (blocked)
            context.say("It would be refused without --force, as connected hosts would lose a disk.");
    }
    return blocked ? exit_in_use : exit_ok;
}

int export_disk(const Context& context) {
    Json result = context.ask();
    result["connect"] = connect_commands(result);
    if (!context.printed_as_json(result)) print_export(context, result);
    return exit_ok;
}

int edit_drop_in(const Context& context) {
    const Json result = context.ask();
    if (context.printed_as_json(result)) return exit_ok;
    print_edit_warnings(context, result);
    context.say(fmt::format("{}: {}", outcome(result), describe_edit(context.call)));
    return exit_ok;
}

int disable(const Context& context) {
    // Whoever runs this goes on to use the disk, so success means that the daemon has let go of it.
    using Steady = std::chrono::steady_clock;
    const auto deadline = Steady::now() + std::chrono::duration<double>(context.timeout_seconds);
    Json result = context.ask();
    const bool changed = result.at("changed");
    if (result.at("closed") == false)
        context.warn("Waiting for commands in flight and for the disk's flush...");
    while (result.at("closed") == false && Steady::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        result = context.ask();
    }
    result["changed"] = changed;
    print_namespace_state(context, result);
    if (result.value("flush_failed", false)) {
        context.warn("nvmeofctl: a flush has failed, so the disk may lack writes that were acknowledged");
        return exit_failed;
    }
    if (result.at("closed") == true) return exit_ok;
    context.warn("nvmeofctl: the disk is still open; repeat the command to go on waiting");
    return exit_failed;
}

int open_disk(const Context& context) {
    const Json result = context.ask();
    print_namespace_state(context, result);
    return result.at("state") == "online" ? exit_ok : exit_failed;
}

int set_drained(const Context& context) {
    const Json result = context.ask();
    if (context.printed_as_json(result)) return exit_ok;
    context.say(fmt::format("{}: the listener {} {}", outcome(result), cell(result.at("listener")),
                            result.at("drained") == true ? "is drained" : "carries I/O"));
    return exit_ok;
}

int disconnect(const Context& context) {
    const Json result = context.ask();
    if (context.printed_as_json(result)) return exit_ok;
    context.say(result.at("changed") == true
                    ? "Disconnected " + count_of(result.at("disconnected"), "controller")
                    : "Nothing changed: no controller matches");
    return exit_ok;
}

}  // namespace nvmeofd::ctl
