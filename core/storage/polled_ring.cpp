#include "core/storage/polled_ring.hpp"

#include <algorithm>

namespace nvmeofd::storage {

PolledRing::PolledRing(Poller& poller) : poller_(poller), waking_(poller, [] {}) {
    const int result = io_uring_queue_init(entries, &ring_, IORING_SETUP_IOPOLL | IORING_SETUP_SUBMIT_ALL);
    if (result < 0) throw_errno("cannot set up io_uring for polling", -result);
    has_memory_ = io_uring_register_buffers_sparse(&ring_, ring_memory_keys) == 0;
}

void PolledRing::set_memory(MemoryKey key, std::span<std::byte> memory) {
    // After one failure it only frees, as the memlock limit is better spent on the other ring.
    if (has_memory_ || memory.empty()) has_memory_ &= replace_buffer(ring_, key, memory);
}

void PolledRing::enter() {
    queued_ = 0;
    enter_ring(ring_);
}

/// The pauses double, so a disk that has become slow takes at most twice its time, and a hung one costs
/// little.
void PolledRing::wake_later() {
    const Time wanted =
        poller_.now() + std::min<Duration>(poller_.now() - progress_at_, std::chrono::milliseconds(100));
    if (waking_.running() && wakes_at_ <= wanted) return;
    waking_.start_at(wakes_at_ = wanted);
}

}  // namespace nvmeofd::storage
