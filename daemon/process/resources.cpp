#include "daemon/process/resources.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/interfaces.hpp"
#include "core/storage/sysfs.hpp"
#include "rdma/nic.hpp"

namespace nvmeofd::process {
namespace {

bool may_exceed_limit() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
    return syscall(SYS_capget, &header, capabilities.data()) == 0 &&
           (capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

/// Room for the most CPUs that Linux can be built for.
constexpr unsigned most_cpus = 8192;
using CpuMask = std::array<cpu_set_t, most_cpus / CPU_SETSIZE>;

/// A VLAN, a bond or a bridge has no device of its own, but links to the interfaces beneath it.
int node_of_interface(const std::filesystem::path& interface) {
    int node = rdma::numa_node_of(interface);
    for (const auto& entry : storage::sysfs::entries(interface)) {
        if (node < 0 && entry.filename().native().starts_with("lower_")) node = node_of_interface(entry);
    }
    return node;
}

}  // namespace

int Topology::node_of_cpu(unsigned cpu) const {
    for (const auto& entry : storage::sysfs::entries(sysfs_ / fmt::format("devices/system/cpu/cpu{}", cpu))) {
        const std::string name = entry.filename();
        if (name.starts_with("node") && std::isdigit(name[4])) return std::stoi(name.substr(4));
    }
    return -1;
}

int Topology::node_of_nic(const std::vector<config::Listener>& listeners) const {
    int node = -1;
    for (const auto& [interface, address, running] : interface_addresses()) {
        if (node < 0 && !listeners.empty() && address == listeners.front().endpoint.address)
            node = node_of_interface(sysfs_ / "class/net" / interface);
    }
    for (const auto& device : storage::sysfs::entries(sysfs_ / "class/infiniband")) {
        if (node < 0) node = rdma::numa_node_of(device);
    }
    return node;
}

unsigned Topology::choose_cpu(const Cpus& allowed, int node) const {
    const auto rank = [&](unsigned cpu) {
        return std::pair(node >= 0 && node_of_cpu(cpu) != node, cpu == 0);
    };
    return std::ranges::min(allowed, {}, rank);
}

Cpus allowed_cpus() {
    CpuMask mask{};
    if (sched_getaffinity(0, sizeof mask, mask.data()) != 0)
        throw_errno("cannot find out which CPUs may be used");
    Cpus cpus;
    for (unsigned cpu = 0; cpu < most_cpus; ++cpu) {
        if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(cpu);
    }
    return cpus;
}

bool run_only_on(const Cpus& cpus) {
    CpuMask mask{};
    for (const unsigned cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
    return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

std::optional<uint64_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY || may_exceed_limit())
        return std::nullopt;
    return limit.rlim_cur;
}

}  // namespace nvmeofd::process
