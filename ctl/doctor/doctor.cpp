#include "ctl/doctor/doctor.hpp"

#include <algorithm>

#include "ctl/doctor/checks.hpp"

namespace nvmeofd::doctor {
namespace {

void check_configuration(Scan& scan, const config::Loaded& loaded) {
    for (const config::Problem& problem : loaded.errors) {
        scan.error("config", problem.text(),
                   "correct it; listeners and disks are not examined until the configuration loads");
    }
    for (const config::Problem& problem : loaded.warnings) {
        scan.warning("config", problem.text(), "correct it, unless it is meant");
    }
    if (!loaded.ok()) return;
    if (loaded.config.subsystems.empty()) {
        scan.note("config", "nothing is exported", "run `nvmeofctl export PATH`");
    } else {
        scan.ok("config", "the configuration is valid");
    }
}

}  // namespace

std::string_view to_string(Level level) {
    constexpr std::array names{"ok", "note", "warning", "error"};
    return names.at(static_cast<size_t>(level));
}

bool Scan::uses(const Port& port) const {
    const auto is_on_port = [&](const auto& listener) {
        return listens_on(listener.endpoint, port, addresses);
    };
    return config.listeners.empty() || std::ranges::any_of(config.listeners, is_on_port);
}

bool Scan::uses(const Device& device) const {
    return std::ranges::any_of(device.ports, [&](const Port& port) { return uses(port); });
}

bool Scan::exists(const std::filesystem::path& path) const {
    std::error_code ignored;
    return std::filesystem::exists(locate(path), ignored);
}

std::filesystem::path Scan::resolve(const std::filesystem::path& path) const {
    const std::filesystem::path resolved = sysfs::resolve(locate(path));
    return resolved.empty() ? locate(path) : resolved;
}

std::vector<const config::Namespace*> Scan::disks() const {
    std::vector<const config::Namespace*> result;
    for (const config::Subsystem& subsystem : config.subsystems) {
        for (const config::Namespace& disk : subsystem.namespaces) {
            if (!disk.path.empty()) result.push_back(&disk);
        }
    }
    return result;
}

std::vector<Finding> run_checks(const Machine& machine, const config::Loaded& loaded,
                                const std::optional<Daemon>& daemon) {
    const config::Config empty;
    Scan scan{machine, loaded.ok() ? loaded.config : empty, daemon};
    check_configuration(scan, loaded);
    check_fabric(scan);
    check_tcp(scan);
    check_resources(scan);
    check_kernel_target(scan);
    check_disks(scan);
    return std::move(scan.findings);
}

}  // namespace nvmeofd::doctor
