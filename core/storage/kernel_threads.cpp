#include "core/storage/kernel_threads.hpp"

#include <liburing.h>

#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/storage/sysfs.hpp"

namespace nvmeofd::storage {
namespace {

/// A real-time thread is not preempted by threads of equal priority, so a busy one would starve them.
bool this_thread_is_real_time() {
    const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    return policy == SCHED_FIFO || policy == SCHED_RR;
}

/// io_uring's affinity setting applies only to new threads. A thread that Linux refuses to move stays where
/// it is until it exits.
void move_existing_threads(const cpu_set_t& from, const cpu_set_t& to) {
    for (const sysfs::Path& task : sysfs::entries("/proc/self/task")) {
        if (!sysfs::text(task / "comm").starts_with("iou-wrk-")) continue;
        const pid_t thread = std::stoi(task.filename());
        cpu_set_t allowed{};
        if (sched_getaffinity(thread, sizeof allowed, &allowed) == 0 && CPU_EQUAL(&allowed, &from)) {
            sched_setaffinity(thread, sizeof to, &to);
        }
    }
}

}  // namespace

void KernelThreads::use_cpus(std::span<const unsigned> cpus) {
    configured_ = true;
    CPU_ZERO(&processors_);
    for (const unsigned cpu : cpus) CPU_SET(cpu, &processors_);
}

void KernelThreads::expect_heavy_work() {
    if (!std::exchange(heavy_work_, true)) placed_ = false;
}

void KernelThreads::place_anew(io_uring& ring) {
    placed_ = true;
    cpu_set_t pinned{};
    cpu_set_t others{};
    if (sched_getaffinity(0, sizeof pinned, &pinned) != 0) return;
    CPU_OR(&others, &processors_, &pinned);
    CPU_XOR(&others, &others, &pinned);

    // The set must not include the poller's CPU and others: recent kernels would pin them to the poller's.
    elsewhere_ = configured_ ? CPU_EQUAL(&others, &processors_)
                             : CPU_COUNT(&others) > 0 && (heavy_work_ || this_thread_is_real_time());
    const cpu_set_t& chosen = elsewhere_ ? others : pinned;
    // Linux accepts the setting only from a thread that has tried to submit. No entry is published yet.
    io_uring_enter(ring.ring_fd, 1, 0, 0, nullptr);
    if (const int error = -io_uring_register_iowq_aff(&ring, sizeof chosen, &chosen); error && configured_)
        log::warning(R"(Linux refuses the CPUs in "io_thread_cpus": {})", errno_text(error));
    if (elsewhere_) move_existing_threads(pinned, others);
}

}  // namespace nvmeofd::storage
