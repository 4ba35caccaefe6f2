#include "daemon/doctor/doctor.hpp"

#include <algorithm>

#include "daemon/doctor/checks.hpp"

namespace nvmeofd::doctor {
namespace {

void check_configuration(Examination& exam, const config::Loaded& loaded) {
    for (const config::Problem& problem : loaded.errors) {
        exam.found(Level::error, "config", problem.text(),
                   "correct it; listeners and disks are not examined until the configuration loads");
    }
    for (const config::Problem& problem : loaded.warnings) {
        exam.found(Level::warning, "config", problem.text(), "correct it, unless it is meant");
    }
    if (!loaded.ok()) return;
    if (loaded.config.subsystems.empty()) {
        exam.found(Level::note, "config", "nothing is exported", "run `nvmeofctl export PATH`");
    } else {
        exam.ok("config", "the configuration is valid");
    }
}

}  // namespace

std::string_view to_string(Level level) {
    switch (level) {
    case Level::ok: return "ok";
    case Level::note: return "note";
    case Level::warning: return "warning";
    case Level::error: break;
    }
    return "error";
}

bool Examination::uses(const Port& port) const {
    return config.listeners.empty() || std::any_of(config.listeners.begin(), config.listeners.end(),
                                                   [&](const config::Listener& listener) {
                                                       return listens_on(listener.endpoint, port, addresses);
                                                   });
}

bool Examination::uses(const Device& device) const {
    return std::any_of(device.ports.begin(), device.ports.end(),
                       [&](const Port& port) { return uses(port); });
}

bool Examination::exists(const std::filesystem::path& path) const {
    std::error_code ignored;
    return std::filesystem::exists(locate(path), ignored);
}

std::filesystem::path Examination::resolve(const std::filesystem::path& path) const {
    std::error_code error;
    const std::filesystem::path resolved = std::filesystem::canonical(locate(path), error);
    return error ? locate(path) : resolved;
}

std::vector<const config::Namespace*> Examination::disks() const {
    std::vector<const config::Namespace*> result;
    for (const config::Subsystem& subsystem : config.subsystems) {
        for (const config::Namespace& disk : subsystem.namespaces) {
            if (!disk.path.empty()) result.push_back(&disk);
        }
    }
    return result;
}

std::vector<Finding> examine(const Machine& machine, const config::Loaded& loaded,
                             const std::optional<Daemon>& daemon) {
    const config::Config empty;
    Examination exam{machine, loaded.ok() ? loaded.config : empty, daemon};
    check_configuration(exam, loaded);
    check_fabric(exam);
    check_resources(exam);
    check_kernel_target(exam);
    check_disks(exam);
    return std::move(exam.findings);
}

}  // namespace nvmeofd::doctor
