// Checks of what the daemon's process needs: locked memory, processors and io_uring.

#include <fmt/format.h>
#include <linux/capability.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"
#include "core/text.hpp"
#include "ctl/doctor/checks.hpp"

namespace nvmeofd::doctor {
namespace {

/// Beside the buffers: queues, and the admin poller's receives.
constexpr uint64_t locked_overhead = 64 * MiB;

/// The number after `label` in a file of /proc. Nothing for "unlimited".
std::optional<uint64_t> number_after(const std::filesystem::path& file, std::string_view label, int base) {
    for (const std::string& line : sysfs::lines(file)) {
        if (!line.starts_with(label)) continue;
        const char* start = line.c_str() + label.size();
        char* end = nullptr;
        const uint64_t number = std::strtoull(start, &end, base);
        if (end != start) return number;
    }
    return std::nullopt;
}

const std::vector<unsigned>& poller_cpus(const Scan& scan) {
    return scan.daemon ? scan.daemon->poller_cpus : scan.config.pollers.cpus;
}

void check_memlock(Scan& scan) {
    if (scan.config.is_only_tcp()) return scan.ok("memlock", "TCP needs no locked memory");
    const auto process = scan.root / "proc" / (scan.daemon ? std::to_string(scan.daemon->pid) : "self");
    const char* who = scan.daemon ? "the daemon" : "a daemon started from here";
    const auto limit = number_after(process / "limits", "Max locked memory", 10);
    const auto capabilities = number_after(process / "status", "CapEff:", 16);
    if (!limit || (capabilities.value_or(0) >> CAP_IPC_LOCK & 1)) {
        return scan.ok("memlock", fmt::format("{} may lock any amount of memory", who));
    }
    const uint64_t needed =
        std::max<size_t>(poller_cpus(scan).size(), 1) * scan.config.pollers.buffer_memory + locked_overhead;
    const std::string message = fmt::format("{} may lock {} of memory, and needs up to {}", who,
                                            format_bytes(*limit), format_bytes(needed));
    if (*limit >= needed) return scan.ok("memlock", message);
    scan.found(scan.daemon ? Level::error : Level::warning, "memlock", message,
               "run it as nvmeofd.service, which sets LimitMEMLOCK=infinity, or after `ulimit -l unlimited`");
}

void check_placement(Scan& scan, const Device& device) {
    const std::string node = fmt::format("/sys/devices/system/node/node{}", device.numa_node);
    const std::vector<unsigned>& cpus = poller_cpus(scan);
    const bool near = std::ranges::any_of(
        cpus, [&](unsigned cpu) { return scan.exists(fmt::format("{}/cpu{}", node, cpu)); });
    const std::string place = fmt::format("{} is on NUMA node {}", device.name, device.numa_node);
    if (cpus.empty()) return scan.ok("numa", place + ", and the daemon chooses its processors");
    if (near) return scan.ok("numa", place + ", and so is a poller");
    scan.warning("numa", place + ", and no poller is, so all its data crosses between nodes",
                 fmt::format(R"(choose "pollers": {{"cpus": [...]}} among {} and restart nvmeofd)",
                             sysfs::text(scan.locate(node) / "cpulist")));
}

void check_numa(Scan& scan) {
    for (const unsigned cpu : scan.config.pollers.cpus) {
        const std::string directory = fmt::format("/sys/devices/system/cpu/cpu{}", cpu);
        if (scan.exists(directory) && read_number(scan.locate(directory) / "online") != 0) continue;
        scan.error("numa", fmt::format("processor {} is absent or offline", cpu),
                   fmt::format(R"(choose "pollers": {{"cpus": [...]}} among {})",
                               sysfs::text(scan.locate("/sys/devices/system/cpu/online"))));
    }
    const std::string nodes = sysfs::text(scan.locate("/sys/devices/system/node/online"));
    if (nodes.find_first_of(",-") == std::string::npos) return scan.ok("numa", "there is one NUMA node");
    for (const Device& device : scan.devices) {
        if (device.numa_node >= 0 && scan.uses(device)) check_placement(scan, device);
    }
}

void check_io_uring(Scan& scan) {
    const int code = scan.machine.io_uring_error();
    if (!code) return scan.ok("io_uring", "io_uring is available");
    const bool disabled = read_number(scan.locate("/proc/sys/kernel/io_uring_disabled")).value_or(0) != 0;
    scan.warning("io_uring",
                 fmt::format("io_uring is not available ({}), so slower worker threads serve the disks",
                             errno_text(code)),
                 disabled
                     ? "run `sysctl kernel.io_uring_disabled=0` and restart nvmeofd"
                     : "use a kernel that has it; in a container, allow the io_uring system calls in the "
                       "seccomp profile");
}

}  // namespace

void check_resources(Scan& scan) {
    check_memlock(scan);
    check_numa(scan);
    check_io_uring(scan);
}

}  // namespace nvmeofd::doctor
