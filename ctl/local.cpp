// doctor and import, which need no daemon.

#include <fmt/format.h>

#include "config/import.hpp"
#include "config/serialize.hpp"
#include "ctl/commands.hpp"
#include "ctl/doctor/doctor.hpp"
#include "ctl/table.hpp"

namespace nvmeofd::ctl {
namespace {

using doctor::Finding;
using doctor::Level;

doctor::Daemon daemon_from(const Json& status) {
    doctor::Daemon daemon{.pid = status.at("pid")};
    for (const Json& poller : status.at("pollers")) {
        if (!poller.at("cpu").is_null()) daemon.poller_cpus.push_back(poller.at("cpu"));
    }
    for (const Json& subsystem : status.at("subsystems")) {
        for (const Json& space : subsystem.at("namespaces")) {
            daemon.disks.push_back({cell(space, "path"), cell(space, "state"), cell(space, "problem")});
        }
    }
    return daemon;
}

Finding finding_from(const Refusal& refusal) {
    const bool stopped = refusal.code() == ENOENT || refusal.code() == ECONNREFUSED;
    if (stopped) return {Level::note, "daemon", "nvmeofd is not running", "run `systemctl start nvmeofd`"};
    if (refusal.code() == EACCES) return {Level::warning, "daemon", refusal.what(), "run this as root"};
    return {Level::error, "daemon", refusal.what(), "see `journalctl -u nvmeofd`"};
}

std::vector<Finding> gather_findings(const Context& context) {
    std::string config_file = default_config_file;
    std::optional<doctor::Daemon> daemon;
    std::vector<Finding> findings;
    try {
        const Json status = context.ask({{"command", "status"}});
        daemon = daemon_from(status);
        config_file = cell(status, "config_file");
        findings.push_back(
            {Level::ok, "daemon", fmt::format("nvmeofd {} is running", cell(status, "version"))});
        if (const Json& problem = status.at("state_problem"); !problem.is_null()) {
            findings.push_back(
                {Level::error, "daemon", cell(problem), "repair " + cell(status, "state_directory")});
        }
    } catch (const Refusal& refusal) {
        findings.push_back(finding_from(refusal));
    }
    const config::Loaded loaded = config::load(context.call.config_file.value_or(config_file));
    std::ranges::move(doctor::run_checks(*doctor::local_machine(), loaded, daemon),
                      std::back_inserter(findings));
    return findings;
}

config::Imported import_from(const Invocation& call) {
    config::ImportOptions options;
    for (const std::string& mapping : call.bdev_paths) {
        const size_t equals = mapping.find('=');
        if (equals == std::string::npos) throw Refusal("usage", "--map: expected BDEV=PATH");
        options.bdev_paths[mapping.substr(0, equals)] = mapping.substr(equals + 1);
    }
    if (call.target.empty()) return config::import_configfs("/sys/kernel/config/nvmet", options);
    if (std::filesystem::is_directory(call.target)) return config::import_configfs(call.target, options);
    return config::import_json(config::read_source(call.target == "-" ? "/dev/stdin" : call.target), options);
}

}  // namespace

int run_doctor(const Context& context) {
    Json entries = Json::array();
    std::map<Level, size_t> counts;
    for (const auto& [level, check, message, remedy] : gather_findings(context)) {
        ++counts[level];
        entries.push_back({{"level", to_string(level)},
                           {"check", check},
                           {"message", message},
                           {"remedy", remedy.empty() ? Json() : Json(remedy)}});
        if (context.call.json) continue;
        context.say(fmt::format("{:<8} {:<9} {}", to_string(level), check, message));
        if (!remedy.empty()) context.say(fmt::format("{:<18} -> {}", "", remedy));
    }
    const size_t errors = counts[Level::error];
    const size_t warnings = counts[Level::warning];
    if (!context.printed_as_json({{"errors", errors}, {"warnings", warnings}, {"findings", entries}})) {
        context.console.out << fmt::format("\n{}, {}\n", count_of(errors, "error"),
                                           count_of(warnings, "warning"));
    }
    return errors ? exit_failed : exit_ok;
}

int run_import(const Context& context) {
    const config::Imported imported = import_from(context.call);
    if (!imported.ok()) throw Refusal("invalid_config", "nothing was imported", texts_of(imported.errors));
    const std::string text = config::serialize(imported.config, config::Secrets::reveal);
    if (context.printed_as_json({{"config", Json::parse(text)},
                                 {"left_out", texts_of(imported.left_out)},
                                 {"warnings", texts_of(imported.warnings)}})) {
        return exit_ok;
    }
    context.console.out << text;
    for (const std::string& line : texts_of(imported.left_out)) context.warn("left out: " + line);
    for (const std::string& line : texts_of(imported.warnings)) context.warn("warning: " + line);
    return exit_ok;
}

}  // namespace nvmeofd::ctl
