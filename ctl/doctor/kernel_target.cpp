// Checks that the kernel's own target, nvmet, does not want our ports or our disks.

#include "core/text.hpp"
#include "daemon/doctor/checks.hpp"

namespace nvmeofd::doctor {
namespace {

constexpr const char* nvmet_root = "/sys/kernel/config/nvmet";
constexpr const char* nvmet_remedy =
    "take over its configuration with `nvmeofctl import`, then run `nvmetcli clear`";

bool collide(const config::Endpoint& first, const config::Endpoint& second) {
    return first.port == second.port && first.is_ipv6() == second.is_ipv6() &&
           (first.address == second.address || first.is_wildcard() || second.is_wildcard());
}

void check_nvmet_port(Examination& exam, const std::filesystem::path& port) {
    // A port listens only while it has a subsystem, and TCP's port numbers are not RDMA's.
    if (sysfs::text(port / "addr_trtype") != "rdma" || list_directory(port / "subsystems").empty()) return;
    const config::Endpoint theirs{sysfs::text(port / "addr_traddr"),
                                  static_cast<uint16_t>(read_number(port / "addr_trsvcid").value_or(0))};
    for (const config::Listener& ours : exam.config.listeners) {
        if (!collide(ours.endpoint, theirs)) continue;
        exam.found(Level::error, "nvmet",
                   fmt::format("the kernel's target listens on {}, which keeps us from {}", theirs.text(),
                               ours.endpoint.text()),
                   nvmet_remedy);
    }
}

void check_nvmet_disks(Examination& exam, const std::filesystem::path& subsystems) {
    std::set<std::filesystem::path> ours;
    for (const config::Namespace* disk : exam.disks()) ours.insert(exam.resolve(disk->path));
    for (const std::string& nqn : list_directory(subsystems)) {
        const std::filesystem::path namespaces = subsystems / nqn / "namespaces";
        for (const std::string& nsid : list_directory(namespaces)) {
            const std::string path = sysfs::text(namespaces / nsid / "device_path");
            if (read_number(namespaces / nsid / "enable") != 1 || !ours.contains(exam.resolve(path)))
                continue;
            // nvmet takes no exclusive hold, so opening the disk would not tell.
            exam.found(Level::error, "nvmet",
                       fmt::format("the kernel's target also exports {}, in {}", path, quote(nqn)),
                       nvmet_remedy);
        }
    }
}

}  // namespace

void check_kernel_target(Examination& exam) {
    const size_t findings_before = exam.findings.size();
    const std::filesystem::path nvmet = exam.locate(nvmet_root);
    for (const std::string& id : list_directory(nvmet / "ports"))
        check_nvmet_port(exam, nvmet / "ports" / id);
    check_nvmet_disks(exam, nvmet / "subsystems");
    if (exam.exists("/etc/systemd/system/multi-user.target.wants/nvmet.service")) {
        exam.found(Level::warning, "nvmet", "nvmet.service starts the kernel's target at each boot",
                   "unless it serves other disks on other ports, run `systemctl disable nvmet`");
    }
    if (exam.findings.size() == findings_before) {
        exam.ok("nvmet", "the kernel's target uses none of our ports and disks");
    }
}

}  // namespace nvmeofd::doctor
