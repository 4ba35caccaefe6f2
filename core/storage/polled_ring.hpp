#pragma once

#include "core/poller.hpp"
#include "core/storage/ring_entries.hpp"

namespace nvmeofd::storage {

/// An io_uring whose transfers go to a disk's poll queues, which raise no interrupt. They end only when
/// poll() asks the disk, so it keeps its poller from sleeping for long while any is outstanding.
class PolledRing {
public:
    /// Throws Error.
    explicit PolledRing(Poller& poller);
    PolledRing(const PolledRing&) = delete;
    PolledRing& operator=(const PolledRing&) = delete;
    ~PolledRing() { io_uring_queue_exit(&ring_); }

    /// Gives `memory` the key that it has in the poller's other ring. An empty one frees the key.
    void set_memory(MemoryKey key, std::span<std::byte> memory);

    bool idle() const { return outstanding_ == 0; }
    bool has_room() const { return outstanding_ < entries; }

    /// A transfer that would wait fails with EAGAIN. io_uring's threads would otherwise spin on it.
    void submit(Io& io, int descriptor) {
        queue_transfer(ring_, io, descriptor, has_memory_ ? io.memory : unregistered_memory).rw_flags =
            RWF_NOWAIT;
        ++outstanding_;
        progress_at_ = poller_.now();  // also while another disk hangs
        if (++queued_ == most_in_a_submission) enter();
    }

    /// As reap_ring(), after it has submitted and asked the disks once.
    template <class Transferred>
    unsigned poll(Transferred transferred) {
        enter();
        const unsigned count = reap_ring(ring_, transferred);
        outstanding_ -= count;
        if (count) progress_at_ = poller_.now();
        if (!idle() && !expects_more()) wake_later();
        return count;
    }

    /// Whether a transfer may end so soon that the poller should not sleep.
    bool expects_more() const { return !idle() && poller_.now() - progress_at_ < shortest_pause; }

private:
    static constexpr unsigned entries = 1024;
    static constexpr Duration shortest_pause = std::chrono::microseconds(50);

    void enter();
    void wake_later();

    Poller& poller_;
    io_uring ring_{};
    bool has_memory_ = false;  ///< all that the other ring has is registered here too
    unsigned outstanding_ = 0;
    unsigned queued_ = 0;  ///< since the last system call
    Time progress_at_;
    Time wakes_at_;
    Timer waking_;
};

}  // namespace nvmeofd::storage
