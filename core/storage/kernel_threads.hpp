#pragma once

#include <sched.h>

struct io_uring;

namespace nvmeofd::storage {

/// Decides where the threads run that io_uring keeps for one poller.
///
/// At best they take turns with the poller on its own processor: switching to one costs far less
/// than waking another processor. But they serve all of the poller's disks, and one that makes them
/// compute would crowd the poller out. So the first such disk sends them to the other processors, for good.
class KernelThreads {
public:
    /// The other processors are those of the calling thread, less the poller's if that is among them.
    KernelThreads();

    void expect_heavy_work();

    /// On the poller's thread, before it submits.
    void place(io_uring& ring) {
        if (!placed_) [[unlikely]] {
            place_anew(ring);
        }
    }

    bool share_the_pollers_processor() const { return !elsewhere_; }

private:
    void place_anew(io_uring& ring);

    cpu_set_t processors_{};
    bool heavy_work_ = false;
    bool placed_ = false;
    bool elsewhere_ = false;
};

}  // namespace nvmeofd::storage
