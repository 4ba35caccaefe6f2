#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>

#include "config/model.hpp"

/// Which CPUs the daemon's threads run on.
namespace nvmeofd::process {

using Cpus = std::set<unsigned>;

/// What sysfs says about NUMA. A node is -1 where it does not say.
class Topology {
public:
    explicit Topology(std::filesystem::path sysfs = "/sys") : sysfs_(std::move(sysfs)) {}

    int node_of_cpu(unsigned cpu) const;

    /// Of the interface that has the first listener's address; failing that, of the first RDMA device.
    int node_of_nic(const std::vector<config::Listener>& listeners) const;

    /// One of `allowed`, on `node` if any is. CPU 0 does much of the kernel's housekeeping, so it comes last.
    unsigned choose_cpu(const Cpus& allowed, int node) const;

private:
    std::filesystem::path sysfs_;
};

/// Both concern the calling thread, whose later threads inherit the setting.
Cpus allowed_cpus();
bool run_only_on(const Cpus& cpus);

/// How many bytes this process may register with RDMA devices. Nothing if there is no limit.
std::optional<uint64_t> locked_memory_limit();

}  // namespace nvmeofd::process
