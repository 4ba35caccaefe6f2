#include "daemon/process/placement.hpp"

#include <ifaddrs.h>
#include <netdb.h>
#include <sched.h>

#include <algorithm>
#include <fstream>

#include "core/error.hpp"

namespace nvmeofd::process {
namespace {

/// Room for the most CPUs that Linux can be built for.
constexpr unsigned most_cpus = 8192;
using CpuMask = std::array<cpu_set_t, most_cpus / CPU_SETSIZE>;

std::set<std::filesystem::path> entries_of(const std::filesystem::path& directory) {
    std::error_code absent;
    return {std::filesystem::directory_iterator(directory, absent), std::filesystem::directory_iterator()};
}

int node_of_device(const std::filesystem::path& device) {
    int node = -1;
    return std::ifstream(device / "device" / "numa_node") >> node ? node : -1;
}

/// A VLAN, a bond or a bridge has no device of its own, but links to the interfaces beneath it.
int node_of_interface(const std::filesystem::path& interface) {
    int node = node_of_device(interface);
    for (const auto& entry : entries_of(interface)) {
        if (node < 0 && entry.filename().native().starts_with("lower_")) node = node_of_interface(entry);
    }
    return node;
}

std::string interface_with(const std::string& address) {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return {};
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list(first, freeifaddrs);
    for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
        const int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6) continue;
        std::array<char, NI_MAXHOST> text{};
        const socklen_t length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
        if (getnameinfo(entry->ifa_addr, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0)
            continue;
        if (address == text.data()) return entry->ifa_name;
    }
    return {};
}

}  // namespace

int Topology::node_of_cpu(unsigned cpu) const {
    for (const auto& entry : entries_of(sysfs_ / fmt::format("devices/system/cpu/cpu{}", cpu))) {
        const std::string name = entry.filename();
        if (name.starts_with("node") && std::isdigit(name[4])) return std::stoi(name.substr(4));
    }
    return -1;
}

int Topology::node_of_nic(const std::vector<config::Listener>& listeners) const {
    const std::string interface = listeners.empty() ? "" : interface_with(listeners.front().endpoint.address);
    int node = interface.empty() ? -1 : node_of_interface(sysfs_ / "class/net" / interface);
    for (const auto& device : entries_of(sysfs_ / "class/infiniband")) {
        if (node < 0) node = node_of_device(device);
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

}  // namespace nvmeofd::process
