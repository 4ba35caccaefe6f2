// Checks that the kernel's own target, nvmet, does not use our ports or our disks.

#include "core/text.hpp"
#include "ctl/doctor/checks.hpp"

namespace nvmeofd::doctor {
namespace {

constexpr const char* nvmet_root = "/sys/kernel/config/nvmet";
constexpr const char* nvmet_remedy =
    "take over its configuration with `nvmeofctl import`, then run `nvmetcli clear`";

bool collide(const Endpoint& first, const Endpoint& second) {
    return first.transport == second.transport && first.port == second.port &&
           first.is_ipv6() == second.is_ipv6() &&
           (first.address == second.address || first.is_wildcard() || second.is_wildcard());
}

void check_nvmet_port(Scan& scan, const std::filesystem::path& port) {
    // A port listens only while it has a subsystem.
    const std::string transport = sysfs::text(port / "addr_trtype");
    if ((transport != "rdma" && transport != "tcp") || list_directory(port / "subsystems").empty()) return;
    const Endpoint theirs{sysfs::text(port / "addr_traddr"),
                          static_cast<uint16_t>(read_number(port / "addr_trsvcid").value_or(0)),
                          transport == "tcp" ? Transport::tcp : Transport::rdma};
    for (const config::Listener& ours : scan.config.listeners) {
        if (!collide(ours.endpoint, theirs)) continue;
        scan.error("nvmet",
                   fmt::format("the kernel's target listens on {}, which keeps us from {}", theirs.text(),
                               ours.endpoint.text()),
                   nvmet_remedy);
    }
}

void check_nvmet_disks(Scan& scan, const std::filesystem::path& subsystems) {
    std::set<std::filesystem::path> ours;
    for (const config::Namespace* disk : scan.disks()) ours.insert(scan.resolve(disk->path));
    for (const std::string& nqn : list_directory(subsystems)) {
        const std::filesystem::path namespaces = subsystems / nqn / "namespaces";
        for (const std::string& nsid : list_directory(namespaces)) {
            const std::string path = sysfs::text(namespaces / nsid / "device_path");
            if (read_number(namespaces / nsid / "enable") != 1 || !ours.contains(scan.resolve(path)))
                continue;
            // nvmet does not open disks exclusively, so opening the disk would not show the conflict.
            scan.error("nvmet", fmt::format("the kernel's target also exports {}, in {}", path, quote(nqn)),
                       nvmet_remedy);
        }
    }
}

}  // namespace

void check_kernel_target(Scan& scan) {
    const size_t findings_before = scan.findings.size();
    const std::filesystem::path nvmet = scan.locate(nvmet_root);
    for (const std::string& id : list_directory(nvmet / "ports"))
        check_nvmet_port(scan, nvmet / "ports" / id);
    check_nvmet_disks(scan, nvmet / "subsystems");
    if (scan.exists("/etc/systemd/system/multi-user.target.wants/nvmet.service")) {
        scan.warning("nvmet", "nvmet.service starts the kernel's target at each boot",
                     "unless it serves other disks on other ports, run `systemctl disable nvmet`");
    }
    if (scan.findings.size() == findings_before) {
        scan.ok("nvmet", "the kernel's target uses none of our ports and disks");
    }
}

}  // namespace nvmeofd::doctor
