#pragma once

#include <fmt/format.h>

#include "ctl/doctor/doctor.hpp"
#include "ctl/doctor/inventory.hpp"

namespace nvmeofd::doctor {

/// What every check is given, and where it leaves its findings.
struct Scan {
    const Machine& machine;
    const config::Config& config;
    const std::optional<Daemon>& daemon;
    std::filesystem::path root = machine.root();
    std::vector<Device> devices = list_devices(machine);
    std::vector<InterfaceAddress> addresses = machine.addresses();
    std::vector<Finding> findings;

    void ok(const char* check, std::string message) { found(Level::ok, check, std::move(message), ""); }
    void note(const char* check, std::string message, std::string remedy) {
        found(Level::note, check, std::move(message), std::move(remedy));
    }
    void warning(const char* check, std::string message, std::string remedy) {
        found(Level::warning, check, std::move(message), std::move(remedy));
    }
    void error(const char* check, std::string message, std::string remedy) {
        found(Level::error, check, std::move(message), std::move(remedy));
    }
    void found(Level level, const char* check, std::string message, std::string remedy) {
        findings.push_back({level, check, std::move(message), std::move(remedy)});
    }

    /// Whether a listener is on it. While there is no listener, every port is a candidate.
    bool uses(const Port& port) const;
    bool uses(const Device& device) const;

    /// `path` as it lies under the root.
    std::filesystem::path locate(const std::filesystem::path& path) const {
        return root / path.relative_path();
    }
    bool exists(const std::filesystem::path& path) const;

    /// locate(), with symbolic links followed, so that two names of one disk compare equal.
    std::filesystem::path resolve(const std::filesystem::path& path) const;

    /// The namespaces that are block devices or files.
    std::vector<const config::Namespace*> disks() const;
};

void check_fabric(Scan& scan);
void check_tcp(Scan& scan);
void check_resources(Scan& scan);
void check_kernel_target(Scan& scan);
void check_disks(Scan& scan);

/// Whether this machine's LVM, md, ZFS or multipath has taken, or would take, an exported block device.
void check_claims(Scan& scan, const std::vector<const config::Namespace*>& block_devices);

/// Whether a disk lies on a thin pool that holds writes back when it is full.
void check_thin_pools(Scan& scan);

}  // namespace nvmeofd::doctor
