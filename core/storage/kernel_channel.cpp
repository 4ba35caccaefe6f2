#include "core/storage/kernel_channel.hpp"

#include <sys/utsname.h>

#include <cstring>

#include "core/error.hpp"
#include "core/storage/blocking_io.hpp"
#include "core/units.hpp"

namespace nvmeofd::storage {
namespace {

// Together these bound the threads that a hung disk can hold, per poller. Any transfer in the ring
// may come to occupy one of the kernel's.
constexpr unsigned most_in_ring = 256;
constexpr unsigned transfer_workers = 16;
constexpr unsigned range_workers = 2;

/// A disk is polled while its transfers end this often, judged over each period. The poller then spins
/// between them anyway, so polling takes no processor time that a sleep would have saved.
constexpr Duration busy_gap = std::chrono::microseconds(25);
constexpr Duration busy_period = std::chrono::milliseconds(1);

/// The kernel does not poll a transfer that it has to split, and an interrupt adds little to a large one.
constexpr uint64_t largest_polled = 32 * KiB;

/// A file's transfers are started in batches while they end this often, and more than so many are in flight.
/// Otherwise the disk is the limit, and waking another processor costs more than a batch saves.
constexpr Duration batching_gap = std::chrono::microseconds(4);
constexpr unsigned smallest_batch = 8;
constexpr Duration batch_thread_linger = std::chrono::seconds(1);

/// Whether a worker should retry the transfer: the result may be specific to io_uring, or mean that the disk
/// has shrunk. A media error is not retried, as it would only take as long again.
bool deserves_second_try(int result) {
    switch (-result) {
    case EAGAIN:
    case EOPNOTSUPP:  // a layer of the disk cannot work without blocking
    case EINTR:
    case ECANCELED:  // the kernel could not start a thread
    case ENOMEM:
    case EFAULT:
    case EINVAL:
    case ENOSPC: return true;
    default: return result >= 0;
    }
}

/// Before Linux 6.4, io_uring treats direct writes on every file as it does buffered ones: see write().
bool ring_queues_direct_writes() {
    static const bool old_kernel = [] {
        utsname system{};
        return uname(&system) == 0 && strverscmp(system.release, "6.4") < 0;
    }();
    return old_kernel;
}

}  // namespace

KernelChannel::KernelChannel(KernelDisk& disk, Engine& engine)
    : Client(disk.descriptor(), disk.submission_may_block(), disk.writes_through()),
      disk_(disk),
      engine_(engine),
      ring_(engine.ring()),
      may_poll_(ring_ && disk.has_poll_queues() && !disk.submission_may_block() && ring_->enable_polling()),
      may_batch_(ring_ && disk.kind() == KernelDisk::Kind::file && disk.direct() &&
                 ring_->threads().may_use_workers()),
      batches_check_(engine.poller(), [this] { end_batches_if_unused(); }),
      transfers_(make_work_queue(transfer_workers)),
      buffered_writes_(make_work_queue(1)),
      range_operations_(make_work_queue(range_workers)),
      flushes_(
          engine, 1, [this](Io& io) { return disk_.flush(io.scratch[0]); },
          [this](Io& io, int error) { complete_with(engine_, io, error); }) {
    if (ring_ && !disk.plain()) ring_->threads().expect_heavy_work();
}

WorkQueue KernelChannel::make_work_queue(unsigned width) {
    return {engine_, width, [this](Io& io) { return disk_.perform(io); },
            [this](Io& io, int error) { finish(io, error); }};
}

/// A polled disk's usual transfer ends as it would in route(), but without a stack frame.
void KernelChannel::submit(Io& io) {
    const auto is_allowed = [&] {
        return io.operation == Operation::read || (io.operation == Operation::write && !disk_.read_only());
    };
    if (!is_worth_polling(io) || !is_judged() || in_ring_ == most_in_ring || !is_allowed()) return route(io);
    ++in_ring_;
    ring_->submit_polled(io, *this);
}

void KernelChannel::route(Io& io) {
    if (io.operation == Operation::read) return transfer(io);
    if (io.operation == Operation::flush) return flush(io);
    if (disk_.read_only()) return complete_with(engine_, io, EROFS);
    if (io.durable && disk_.flush_failed()) return complete_with(engine_, io, EIO);
    if (io.operation == Operation::write) return write(io);
    if (io.operation == Operation::copy && disk_.kind() == KernelDisk::Kind::block_device) {
        return complete_with(engine_, io, cannot_copy);
    }
    range_operations_.push(io);
}

void KernelChannel::write(Io& io) {
    if (disk_.direct()) {
        const bool shares_a_queue = disk_.kind() == KernelDisk::Kind::file && ring_queues_direct_writes();
        return shares_a_queue ? transfers_.push(io) : transfer(io);
    }
    if (in_memory()) return transfer_without_ring(io);
    // io_uring would run these one at a time too, but in one of 64 queues that all files share, where
    // a hung file holds up its neighbours.
    buffered_writes_.push(io);
}

void KernelChannel::transfer_without_ring(Io& io) {
    // In memory it is one copy, which costs less than a handover to another thread.
    if (in_memory()) return finish(io, disk_.perform(io));
    transfers_.push(io);
}

/// A write past the end would hide that the file was truncated. The size is read once for each batch.
bool KernelChannel::file_still_holds(const Io& io) {
    const std::pair batch(ring_->batch(), batches_ ? batches_->batches() : 0);
    if (std::exchange(file_size_batch_, batch) != batch) file_size_ = disk_.present_size();
    return io.offset + io.length <= file_size_;
}

void KernelChannel::judge_load() {
    const Time now = engine_.poller().now();
    const Duration elapsed = now - judged_until_ + busy_period;
    busy_ = completed_ * busy_gap >= elapsed && engine_.poller().may_spin_for(busy_gap);
    very_busy_ = std::exchange(completed_, 0) * batching_gap >= elapsed;
    judged_until_ = now + busy_period;
}

bool KernelChannel::is_judged() const {
    return engine_.poller().now() < judged_until_;
}

bool KernelChannel::is_worth_polling(const Io& io) const {
    return may_poll_ && busy_ && io.length <= largest_polled && !io.durable;
}

bool KernelChannel::is_worth_batching() {
    if (!busy_ || !very_busy_ || in_ring_ <= smallest_batch) return false;
    if (!batches_) [[unlikely]] {
        try {
            batches_.emplace(engine_, static_cast<Client&>(*this), disk_.descriptor(),
                             disk_.writes_through());
        } catch (const Error&) {
            return may_batch_ = false;  // out of descriptors
        }
        batches_check_.start(batch_thread_linger);
    }
    return batched_lately_ = true;
}

void KernelChannel::end_batches_if_unused() {
    if (std::exchange(batched_lately_, false) || in_ring_) return batches_check_.start(batch_thread_linger);
    batches_.reset();
}

void KernelChannel::transfer(Io& io) {
    if (!ring_) return transfer_without_ring(io);
    if (in_ring_ == most_in_ring) return waiting_for_ring_.push(io);
    const bool could_extend =
        io.operation == Operation::write && disk_.kind() != KernelDisk::Kind::block_device;
    if (could_extend && !file_still_holds(io)) return transfers_.push(io);
    ++in_ring_;
    if ((may_poll_ || may_batch_) && !is_judged()) judge_load();
    if (is_worth_polling(io)) return ring_->submit_polled(io, *this);
    if (may_batch_ && is_worth_batching()) return batches_->submit(io);
    ring_->submit(io, *this);
}

/// The usual result needs no stack frame either.
void KernelChannel::transferred(Io& io, int result) {
    --in_ring_;
    if (result != static_cast<int>(io.length) || io.durable || !waiting_for_ring_.empty()) [[unlikely]] {
        return transferred_otherwise(io, result);
    }
    ++completed_;
    complete_with(engine_, io, 0);
}

void KernelChannel::transferred_otherwise(Io& io, int result) {
    while (in_ring_ < most_in_ring && !waiting_for_ring_.empty()) transfer(waiting_for_ring_.pop());

    if (result == static_cast<int>(io.length)) {
        ++completed_;
        finish(io, 0);
    } else if (deserves_second_try(result)) {
        // If the poll queues are full or frozen, the next transfers would fail too.
        busy_ = false;
        completed_ = 0;
        transfers_.push(io);
    } else {
        finish(io, -result);
    }
}

void KernelChannel::finish(Io& io, int error) {
    if (io.durable && error == 0 && io.operation != Operation::read) [[unlikely]] {
        if (io.operation != Operation::write || !disk_.writes_through()) return flush(io);
        if (disk_.flush_failed()) error = EIO;
    }
    complete_with(engine_, io, error);
}

void KernelChannel::flush(Io& io) {
    if (in_memory()) return complete_with(engine_, io, disk_.flush_failed() ? EIO : 0);
    io.scratch[0] = disk_.flush_ticket();
    flushes_.push(io);
}

}  // namespace nvmeofd::storage
