#include "ctl/run.hpp"
#include "core/text.hpp"
#include "ctl/commands.hpp"
#include "ctl/selftest/selftest.hpp"
#include "ctl/tools/probe.hpp"

namespace nvmeofd::ctl {
namespace {

struct Command {
    int (*run)(const Context&);
    double timeout_seconds = 30;
};

/// A change waits its turn behind all earlier ones.
constexpr double change_timeout_seconds = 300;

int run_selftest(const Context& context) {
    return selftest::run(context.call.selftest, ask_daemon, context.console.out) ? exit_ok : exit_failed;
}

const Command& command_named(const std::string& name) {
    static const std::map<std::string, Command> commands{
        {"status", {show_status}},
        {"health", {show_health}},
        {"config", {show_config}},
        {"connections", {show_connections}},
        {"top", {show_top}},
        {"reload", {reload, change_timeout_seconds}},
        {"export", {export_disk, change_timeout_seconds}},
        {"unexport", {edit_drop_in, change_timeout_seconds}},
        {"allow", {edit_drop_in, change_timeout_seconds}},
        {"deny", {edit_drop_in, change_timeout_seconds}},
        {"disable", {disable, change_timeout_seconds}},
        {"enable", {open_disk, change_timeout_seconds}},
        {"adopt", {open_disk, change_timeout_seconds}},
        {"drain", {set_drained, change_timeout_seconds}},
        {"undrain", {set_drained, change_timeout_seconds}},
        {"disconnect", {disconnect, change_timeout_seconds}},
        {"set", {ask_and_report, change_timeout_seconds}},
        {"unlisten", {ask_and_report, change_timeout_seconds}},
        {"backup", {make_backup, change_timeout_seconds}},
        {"restore", {restore_backup, change_timeout_seconds}},
        {"pool", {manage_volumes}},
        {"volume", {manage_volumes, change_timeout_seconds}},
        {"snapshot", {manage_volumes, change_timeout_seconds}},
        {"certificates", {make_certificates}},
        {"bind", {bind_ssds}},
        {"doctor", {run_doctor}},
        {"import", {run_import}},
        {"selftest", {run_selftest}},
        {"probe", {[](const Context& context) { return tools::run_probe(context.call.perf.target); }}},
        {"perf", {[](const Context& context) { return tools::run_perf(context.call.perf); }}},
    };
    return commands.at(name);
}

int report(const Context& context, const Refusal& refusal) {
    context.printed_as_json(
        {{"error", {{"code", refusal.kind()}, {"message", refusal.what()}, {"details", refusal.details()}}}});
    context.warn(fmt::format("nvmeofctl: {}", refusal.what()));
    for (const std::string& detail : refusal.details()) context.warn("  " + detail);
    if (refusal.kind() == "in_use") {
        context.warn("Nothing has changed.");
        return exit_in_use;
    }
    if (refusal.kind() == "unreachable") return exit_unreachable;
    return refusal.kind() == "usage" || refusal.kind() == "bad_request" ? exit_usage : exit_failed;
}

int run_command(const Context& context) {
    try {
        return command_named(context.call.command).run(context);
    } catch (const Refusal& refusal) {
        return report(context, refusal);
    } catch (const Json::exception& error) {
        return report(
            context,
            {"failed", "the daemon's reply is not as expected; is it of another version?", {error.what()}});
    } catch (const std::exception& error) {
        return report(context, {"failed", error.what()});
    }
}

}  // namespace

Json Context::ask() const {
    return ask(request_for(call));
}

Json Context::ask(const Json& request) const {
    return ask_daemon(call.socket, request, timeout_seconds);
}

bool Context::printed_as_json(const Json& result) const {
    // ASCII only, so that text from a host cannot inject terminal escape sequences.
    if (call.json) console.out << result.dump(2, ' ', true, Json::error_handler_t::replace) << '\n';
    return call.json;
}

void Context::say(std::string_view line) const {
    console.out << printable(line) << '\n';
}

void Context::warn(std::string_view line) const {
    console.err << printable(line) << '\n';
}

std::string cell(const Json& value) {
    if (value.is_null()) return "-";
    return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string cell(const Json& object, const char* key) {
    return cell(object.at(key));
}

std::string size_cell(const Json& bytes) {
    return bytes.is_null() ? "-" : format_bytes(bytes);
}

Endpoint endpoint_of(const Json& endpoint) {
    return {endpoint.at("address"), endpoint.at("port"),
            endpoint.value("transport", "") == "tcp" ? Transport::tcp : Transport::rdma};
}

int run(const std::vector<std::string>& arguments, const Console& console) {
    std::variant<Invocation, int> parsed = parse_command_line(arguments, console);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    const Invocation& call = std::get<Invocation>(parsed);
    const double timeout_seconds = call.timeout_seconds.value_or(command_named(call.command).timeout_seconds);

    const int status = run_command({call, console, timeout_seconds});
    // A backup that went to a full disk must not look like a success.
    if (console.out.flush()) return status;
    console.err << "nvmeofctl: cannot write the output\n";
    return exit_failed;
}

}  // namespace nvmeofd::ctl
