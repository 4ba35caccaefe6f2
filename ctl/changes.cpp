// The commands that change something, and their output.

#include <fmt/format.h>

#include <chrono>
#include <thread>

#include "core/text.hpp"
#include "ctl/client.hpp"
#include "ctl/commands.hpp"
#include "ctl/doctor/inventory.hpp"
#include "ctl/doctor/subprocess.hpp"
#include "ctl/table.hpp"

namespace nvmeofd::ctl {
namespace {

// What to run on a host to connect it.

/// For hosts that authenticate in the same way: an `nvme connect` for each address.
struct ConnectLines {
    std::string heading;
    std::vector<std::string> commands;
};

/// nvme-cli takes a key only as an argument, so the shell reads it from a file.
struct KeyUse {
    std::string_view authentication;
    std::string_view files;
    std::string_view options;
};

constexpr KeyUse no_key{"none", "", ""};
constexpr KeyUse host_key{"one_way", ", with its key in /etc/nvme/hostkey",
                          R"sh( --dhchap-secret="$(cat /etc/nvme/hostkey)")sh"};
constexpr KeyUse both_keys{
    "mutual", ", with its key in /etc/nvme/hostkey and the controller's in /etc/nvme/ctrlkey",
    R"sh( --dhchap-secret="$(cat /etc/nvme/hostkey)" --dhchap-ctrl-secret="$(cat /etc/nvme/ctrlkey)")sh"};

std::vector<std::string> connect_commands(const Json& exported, const KeyUse& keys) {
    std::vector<std::string> commands;
    for (const Json& listener : exported.at("listeners")) {
        const Endpoint endpoint{listener.at("address"), listener.at("port")};
        std::vector<std::string> addresses{endpoint.address};
        if (endpoint.is_wildcard())
            addresses = doctor::reachable_addresses(*doctor::local_machine(), endpoint);
        for (const std::string& address : addresses) {
            commands.push_back(
                fmt::format("nvme connect -t rdma -a {} -s {} -n {} --ctrl-loss-tmo=-1 --reconnect-delay=1{}",
                            doctor::shell_word(address), endpoint.port,
                            doctor::shell_word(cell(exported, "subsystem")), keys.options));
        }
    }
    return commands;
}

/// From the result of `export`: for the hosts that it `named`, or else for all that the subsystem admits.
std::vector<ConnectLines> connect_lines(const Json& exported, const std::vector<std::string>& named) {
    std::map<std::string, std::vector<std::string>, std::less<>> hosts;  // by authentication
    for (const Json& entry : exported.value("authentication", Json::array())) {
        const std::string host = entry.at("host");
        if (named.empty() || std::ranges::find(named, host) != named.end())
            hosts[entry.at("authentication").get<std::string>()].push_back(host);
    }
    if (hosts.empty() || (named.empty() && exported.at("allow_any_host") == true))
        hosts[std::string(no_key.authentication)] = {"any other host"};

    std::vector<ConnectLines> all;
    for (const KeyUse& keys : {no_key, host_key, both_keys}) {
        const auto group = hosts.find(keys.authentication);
        if (group == hosts.end()) continue;
        const std::string who =
            hosts.size() == 1 ? "the host" : fmt::to_string(fmt::join(group->second, ", "));
        all.push_back({fmt::format("On {}{}, run:", who, keys.files), connect_commands(exported, keys)});
    }
    return all;
}

/// A line that says what a host with a key has to add to `nvme connect`.
std::string key_advice(bool mutual) {
    const KeyUse& keys = mutual ? both_keys : host_key;
    return fmt::format("On the host{}, add to `nvme connect`:{}", keys.files, keys.options);
}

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
    if (result.at("connect").empty()) {
        return context.say("No listener is on an active RDMA port yet: see `nvmeofctl doctor`.");
    }
    for (const ConnectLines& lines : connect) {
        context.say(lines.heading);
        for (const std::string& command : lines.commands) context.say("  " + command);
    }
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
    const std::vector<ConnectLines> connect = connect_lines(result, context.call.hosts);
    result["connect"] = Json::array();
    for (const ConnectLines& lines : connect) {
        for (const std::string& command : lines.commands) result["connect"].push_back(command);
    }
    if (!context.printed_as_json(result)) print_export(context, result, connect);
    return exit_ok;
}

int edit_drop_in(const Context& context) {
    const Json result = context.ask();
    if (context.printed_as_json(result)) return exit_ok;
    print_edit_warnings(context, result);
    context.say(fmt::format("{}: {}", outcome(result), describe_edit(context.call, result.at("changed"))));
    print_effects(context, result);
    if (context.call.key_file) context.say(key_advice(context.call.controller_key_file.has_value()));
    return exit_ok;
}

int disable(const Context& context) {
    // The caller will use the disk next, so succeed only once the daemon has closed it.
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
    context.say(fmt::format("{}: the listener {} {}", outcome(result), cell(result, "listener"),
                            result.at("drained") == true ? "is drained" : "is not drained"));
    return exit_ok;
}

int disconnect(const Context& context) {
    const Json result = context.ask();
    if (context.printed_as_json(result)) return exit_ok;
    print_edit_warnings(context, result);
    context.say(result.at("changed") == true
                    ? "Disconnected " + count_of(result.at("disconnected"), "controller")
                    : "Nothing changed: no controller matches");
    return exit_ok;
}

}  // namespace nvmeofd::ctl
