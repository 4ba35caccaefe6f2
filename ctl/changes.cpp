// The commands that change something, and their output.

#include <fmt/format.h>

#include <chrono>
#include <thread>

#include "core/text.hpp"
#include "ctl/client.hpp"
#include "ctl/commands.hpp"
#include "ctl/connect_lines.hpp"
#include "ctl/doctor/subprocess.hpp"
#include "ctl/table.hpp"

namespace nvmeofd::ctl {
namespace {

using doctor::shell_word;

const char* outcome(const Json& result) {
    return result.at("changed") == true ? "Done" : "Nothing changed";
}

/// Omits the warning that no host is admitted: `export` prints its own advice, and `deny` intends it.
void print_edit_warnings(const Context& context, const Json& result) {
    for (const Json& warning : result.value("warnings", Json::array())) {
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
        context.say("  " + cell(change, "description"));
        for (const Json& host : change.at("hosts"))
            context.say("    affects the connected host " + cell(host));
    }
}

void print_effects(const Context& context, const Json& result) {
    for (const Json& effect : result.value("effects", Json::array())) context.say("  " + cell(effect));
}

void print_export(const Context& context, const Json& result, const std::vector<ConnectLines>& connect) {
    print_edit_warnings(context, result);
    const std::string subsystem = cell(result, "subsystem");
    context.say(
        fmt::format("{} {}{} as namespace {} of {}",
                    result.at("changed") == true ? "Exported" : "Nothing changed: already exporting",
                    cell(result, "path"),
                    result.at("size").is_null() ? "" : fmt::format(" ({})", format_bytes(result.at("size"))),
                    cell(result, "nsid"), subsystem));
    print_effects(context, result);
    if (result.at("allow_any_host") == false && result.at("hosts").empty()) {
        context.say("No host may connect yet. Allow one, by the NQN in its /etc/nvme/hostnqn:");
        context.say(fmt::format("  nvmeofctl allow {} HOST_NQN", shell_word(subsystem)));
    }
    const auto is_tcp = [](const Json& listener) { return endpoint_of(listener).is_tcp(); };
    if (result.at("connect").empty() && std::ranges::none_of(result.at("listeners"), is_tcp)) {
        context.say("No listener is on an active RDMA port yet: see `nvmeofctl doctor`.");
        context.say("To serve the disk over TCP, which needs no special hardware, run:");
        return context.say("  " + tcp_export_command(result));
    }
    print_connect_lines(context, connect);
}

void print_namespace_state(const Context& context, const Json& result) {
    if (context.printed_as_json(result)) return;
    std::string state = cell(result, "state");
    if (state == "disabled") {
        if (result.at("closed") == true) state += ", and its disk is closed";
    } else if (!result.at("problem").is_null()) {
        state += ": " + cell(result, "problem");
    }
    context.say(fmt::format("{}: namespace {} of {} is {}", outcome(result), cell(result, "nsid"),
                            cell(result, "subsystem"), state));
}

std::string describe_edit(const Invocation& call, bool changed) {
    if (call.command == "unexport") {
        return fmt::format(
            "{} is not exported",
            call.nsid ? fmt::format("namespace {} of {}", *call.nsid, call.target) : call.target);
    }
    const bool allowed = call.command == "allow";
    if (call.host && !allowed && !changed) return fmt::format("{} lists no host {}", call.target, *call.host);
    if (call.host) return fmt::format("{} may {}use {}", *call.host, allowed ? "" : "not ", call.target);
    return fmt::format("{} may use {}", allowed ? "any host" : "only listed hosts", call.target);
}

}  // namespace

int print_outcome(const Context& context, const Json& outcome) {
    const Json problems = outcome.value("problems", Json::array());
    if (!context.printed_as_json(outcome)) {
        print_edit_warnings(context, outcome);
        const bool changed = outcome.at("changed");
        if (context.call.dry_run) {
            context.say(changed ? "This was a dry run. The command would do this:" : "Nothing would change");
        } else {
            context.say(changed ? "Done" : "Nothing changed");
        }
        print_effects(context, outcome);
        for (const Json& problem : problems) context.warn("nvmeofctl: " + cell(problem));
    }
    return problems.empty() ? exit_ok : exit_failed;
}

int ask_and_report(const Context& context) {
    return print_outcome(context, context.ask());
}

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
    const Invocation& call = context.call;
    Json result = call.userspace ? export_to_userspace(context)
                  : call.kernel  ? export_to_kernel(context)
                                 : context.ask();
    if (call.dry_run) return print_outcome(context, result);
    const std::vector<ConnectLines> connect = connect_lines(result, context.call.hosts);
    result["connect"] = commands_in(connect);
    if (!context.printed_as_json(result)) print_export(context, result, connect);
    return exit_ok;
}

int edit_drop_in(const Context& context) {
    const Json result = context.call.command == "unexport" ? unexport_and_give_back(context) : context.ask();
    if (context.call.dry_run || context.call.all) return print_outcome(context, result);
    if (context.printed_as_json(result)) return exit_ok;
    print_edit_warnings(context, result);
    context.say(fmt::format("{}: {}", outcome(result), describe_edit(context.call, result.at("changed"))));
    print_effects(context, result);
    const Invocation& call = context.call;
    const KeyUse keys{call.key_file.has_value(), call.key_file && call.controller_key_file,
                      call.tls_key_file.has_value()};
    if (keys != KeyUse{}) context.say(key_advice(keys));
    return exit_ok;
}

Json disable_and_wait(const Context& context, const Json& request) {
    using Steady = std::chrono::steady_clock;
    const auto deadline = Steady::now() + std::chrono::duration<double>(context.timeout_seconds);
    Json result = context.ask(request);
    const bool changed = result.at("changed");
    if (result.at("closed") == false)
        context.warn("Waiting for commands in flight and for the disk's flush...");
    while (result.at("closed") == false && Steady::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        result = context.ask(request);
    }
    result["changed"] = changed;
    return result;
}

int disable(const Context& context) {
    if (context.call.dry_run) return ask_and_report(context);
    // The caller will use the disk next, so succeed only once the daemon has closed it.
    const Json result = disable_and_wait(context, request_for(context.call));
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
    if (context.call.dry_run || context.call.all) return ask_and_report(context);
    const Json result = context.ask();
    print_namespace_state(context, result);
    return result.at("state") == "online" ? exit_ok : exit_failed;
}

int set_drained(const Context& context) {
    if (context.call.dry_run) return ask_and_report(context);
    const Json result = context.ask();
    if (context.printed_as_json(result)) return exit_ok;
    context.say(fmt::format("{}: the listener {} {}", outcome(result), cell(result, "listener"),
                            result.at("drained") == true ? "is drained" : "is not drained"));
    return exit_ok;
}

int disconnect(const Context& context) {
    if (context.call.dry_run) return ask_and_report(context);
    const Json result = context.ask();
    if (context.printed_as_json(result)) return exit_ok;
    print_edit_warnings(context, result);
    context.say(result.at("changed") == true
                    ? "Disconnected " + count_of(result.at("disconnected"), "controller")
                    : "Nothing changed: no controller matches");
    return exit_ok;
}

}  // namespace nvmeofd::ctl
