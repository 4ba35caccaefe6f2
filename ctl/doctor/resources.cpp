// Checks of what the daemon's process needs: locked memory, processors and io_uring.

#include <fmt/format.h>
#include <linux/capability.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"
#include "core/text.hpp"
#include "daemon/doctor/checks.hpp"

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

const std::vector<unsigned>& poller_cpus(const Examination& exam) {
    return exam.daemon ? exam.daemon->poller_cpus : exam.config.pollers.cpus;
}

void check_memlock(Examination& exam) {
    const auto process = exam.root / "proc" / (exam.daemon ? std::to_string(exam.daemon->pid) : "self");
    const char* who = exam.daemon ? "the daemon" : "a daemon started from here";
    const auto limit = number_after(process / "limits", "Max locked memory", 10);
    const auto capabilities = number_after(process / "status", "CapEff:", 16);
    if (!limit || (capabilities.value_or(0) >> CAP_IPC_LOCK & 1)) {
        return exam.ok("memlock", fmt::format("{} may lock any amount of memory", who));
    }
    const uint64_t needed =
        std::max<size_t>(poller_cpus(exam).size(), 1) * exam.config.pollers.buffer_memory + locked_overhead;
    const std::string message = fmt::format("{} may lock {} of memory, and needs up to {}", who,
                                            format_bytes(*limit), format_bytes(needed));
    if (*limit >= needed) return exam.ok("memlock", message);
    exam.found(exam.daemon ? Level::error : Level::warning, "memlock", message,
               "run it as nvmeofd.service, which sets LimitMEMLOCK=infinity, or after `ulimit -l unlimited`");
}

void check_placement(Examination& exam, const Device& device) {
    const std::string node = fmt::format("/sys/devices/system/node/node{}", device.numa_node);
    const std::vector<unsigned>& cpus = poller_cpus(exam);
    const bool near = std::any_of(cpus.begin(), cpus.end(), [&](unsigned cpu) {
        return exam.exists(fmt::format("{}/cpu{}", node, cpu));
    });
    const std::string place = fmt::format("{} is on NUMA node {}", device.name, device.numa_node);
    if (cpus.empty()) return exam.ok("numa", place + ", and the daemon chooses its processors");
    if (near) return exam.ok("numa", place + ", and so is a poller");
    exam.found(Level::warning, "numa", place + ", and no poller is, so all its data crosses between nodes",
               fmt::format(R"(choose "pollers": {{"cpus": [...]}} among {} and restart nvmeofd)",
                           sysfs::text(exam.locate(node) / "cpulist")));
}

void check_numa(Examination& exam) {
    for (const unsigned cpu : exam.config.pollers.cpus) {
        const std::string directory = fmt::format("/sys/devices/system/cpu/cpu{}", cpu);
        if (exam.exists(directory) && read_number(exam.locate(directory) / "online") != 0) continue;
        exam.found(Level::error, "numa", fmt::format("processor {} is absent or offline", cpu),
                   fmt::format(R"(choose "pollers": {{"cpus": [...]}} among {})",
                               sysfs::text(exam.locate("/sys/devices/system/cpu/online"))));
    }
    const std::string nodes = sysfs::text(exam.locate("/sys/devices/system/node/online"));
    if (nodes.find_first_of(",-") == std::string::npos) return exam.ok("numa", "there is one NUMA node");
    for (const Device& device : exam.devices) {
        if (device.numa_node >= 0 && exam.uses(device)) check_placement(exam, device);
    }
}

void check_io_uring(Examination& exam) {
    const int code = exam.machine.io_uring_error();
    if (!code) return exam.ok("io_uring", "io_uring is available");
    const bool disabled = read_number(exam.locate("/proc/sys/kernel/io_uring_disabled")).value_or(0) != 0;
    exam.found(Level::warning, "io_uring",
               fmt::format("io_uring is not available ({}), so slower worker threads serve the disks",
                           errno_text(code)),
               disabled ? "run `sysctl kernel.io_uring_disabled=0` and restart nvmeofd"
                        : "use a kernel that has it; in a container, allow the io_uring system calls in the "
                          "seccomp profile");
}

}  // namespace

void check_resources(Examination& exam) {
    check_memlock(exam);
    check_numa(exam);
    check_io_uring(exam);
}

}  // namespace nvmeofd::doctor
