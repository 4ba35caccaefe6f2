#include "core/storage/kernel_threads.hpp"

#include <liburing.h>

#include <utility>

#include "core/storage/sysfs.hpp"

namespace nvmeofd::storage {
namespace {

/// Such a thread is never preempted by its equals, so a busy one would starve them.
bool this_thread_is_real_time() {
    const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    return policy == SCHED_FIFO || policy == SCHED_RR;
}

/// io_uring's setting is only for threads that it starts later. Should Linux refuse to move the
/// others, they stay until they retire.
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

KernelThreads::KernelThreads() {
    sched_getaffinity(0, sizeof processors_, &processors_);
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

    // Never both: on recent kernels they inherit the poller's pinning whenever their set overlaps it.
    elsewhere_ = CPU_COUNT(&others) > 0 && (heavy_work_ || this_thread_is_real_time());
    const cpu_set_t& chosen = elsewhere_ ? others : pinned;
    // The setting belongs to a thread that has tried to submit. This turn's entries are not published yet.
    io_uring_enter(ring.ring_fd, 1, 0, 0, nullptr);
    io_uring_register_iowq_aff(&ring, sizeof chosen, &chosen);
    if (elsewhere_) move_existing_threads(pinned, others);
}

}  // namespace nvmeofd::storage
