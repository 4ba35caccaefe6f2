#pragma once

#include <sched.h>

#include <span>

struct io_uring;

namespace nvmeofd::storage {

/// Decides where the threads run that io_uring keeps for one poller.
///
/// By default they share the poller's CPU, because switching to a thread costs far less than waking another
/// CPU. A disk that makes them compute would starve the poller, so the first such disk moves them to the
/// other CPUs permanently.
class KernelThreads {
public:
    /// The other processors are those of the calling thread, less the poller's if that is among them.
    KernelThreads() { sched_getaffinity(0, sizeof processors_, &processors_); }

    /// Replaces the default. If `cpus` includes the poller's CPU, the threads stay on that one.
    void use_cpus(std::span<const unsigned> cpus);
    void expect_heavy_work();

    /// On the poller's thread, before it submits.
    void place(io_uring& ring) {
        if (!placed_) [[unlikely]] {
            place_anew(ring);
        }
    }

    /// Workers do not keep to configured CPUs.
    bool may_use_workers() const { return !configured_; }

    bool share_the_pollers_processor() const { return !elsewhere_; }

private:
    void place_anew(io_uring& ring);

    cpu_set_t processors_{};
    bool configured_ = false;
    bool heavy_work_ = false;
    bool placed_ = false;
    bool elsewhere_ = false;
};

}  // namespace nvmeofd::storage
