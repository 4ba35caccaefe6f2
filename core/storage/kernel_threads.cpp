#include "core/storage/kernel_threads.hpp"

#include <fmt/core.h>
#include <liburing.h>
#include <unistd.h>

#include <utility>

#include "core/storage/sysfs.hpp"

namespace nvmeofd::storage {
namespace {

/// Such a thread is never preempted by its equals, so a busy one would starve them.
bool this_thread_is_real_time() {
    const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    return policy == SCHED_FIFO || policy == SCHED_RR;
}

/// io_uring's setting is only for threads that it starts later. Where Linux refuses to move the
/// others, as 6.1 does, they stay until they retire.
void move_existing_threads(const cpu_set_t& processors) {
    const std::string name = fmt::format("iou-wrk-{}", gettid());
    for (const sysfs::Path& task : sysfs::entries("/proc/self/task")) {
        if (sysfs::text(task / "comm") != name) continue;
        sched_setaffinity(std::stoi(task.filename()), sizeof processors, &processors);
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
    sched_getaffinity(0, sizeof pinned, &pinned);
    CPU_AND(&pinned, &pinned, &processors_);
    CPU_XOR(&others, &pinned, &processors_);
    if (CPU_COUNT(&others) == 0) return;

    // Never both: on recent kernels they inherit the poller's pinning whenever their set overlaps it.
    elsewhere_ = heavy_work_ || this_thread_is_real_time();
    const cpu_set_t& chosen = elsewhere_ ? others : pinned;
    // The setting belongs to a thread that has tried to submit. This turn's entries are not published yet.
    io_uring_enter(ring.ring_fd, 1, 0, 0, nullptr);
    io_uring_register_iowq_aff(&ring, sizeof chosen, &chosen);
    if (elsewhere_) move_existing_threads(chosen);
}

}  // namespace nvmeofd::storage
