#include "core/storage/ring.hpp"

#include <liburing.h>

#include <array>
#include <climits>

#include "core/error.hpp"

namespace nvmeofd::storage {
namespace {

constexpr unsigned submission_entries = 1024;

/// Not a limit on what is outstanding, which hung disks could use up: the kernel keeps the overflow.
constexpr unsigned completion_entries = 4096;

constexpr MemoryKey memory_slots = 4096;

int set_up_ring(io_uring& ring, unsigned flags) {
    io_uring_params parameters{.cq_entries = completion_entries, .flags = flags | IORING_SETUP_CQSIZE};
    return io_uring_queue_init_params(submission_entries, &ring, &parameters);
}

bool replace_buffer(io_uring& ring, MemoryKey key, std::span<std::byte> memory) {
    const iovec buffer{.iov_base = memory.data(), .iov_len = memory.size()};
    const __u64 no_tag = 0;
    return io_uring_register_buffers_update_tag(&ring, key, &buffer, &no_tag, 1) == 1;
}

}  // namespace

void Ring::Close::operator()(io_uring* ring) const {
    io_uring_queue_exit(ring);
    delete ring;
}

Ring::Handle Ring::create() {
    // Completions wait for our next system call instead of interrupting the poller (Linux 5.19).
    constexpr unsigned cooperative =
        IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL;
    auto blank = std::make_unique<io_uring>();
    int result = set_up_ring(*blank, cooperative);
    if (result == -EINVAL) result = set_up_ring(*blank, 0);
    if (result < 0) throw_errno("cannot set up io_uring", -result);
    Handle ring(blank.release());

    // By default a poller gets four kernel threads per processor, and one hung disk would take them
    // all. Each channel bounds its own share instead.
    std::array<unsigned, 2> bounded_and_unbounded{INT_MAX, 0};
    result = io_uring_register_iowq_max_workers(ring.get(), bounded_and_unbounded.data());
    if (result < 0) throw_errno("cannot raise io_uring's limit on threads", -result);

    result = io_uring_get_events(ring.get());
    if (result < 0) throw_errno("cannot enter io_uring", -result);
    return ring;
}

Ring::Ring(Poller& poller) : poller_(poller), ring_(create()), watch_(poller, ring_->ring_fd, [] {}) {
    if (io_uring_register_buffers_sparse(ring_.get(), memory_slots) < 0) return;
    for (int key = memory_slots - 1; key >= 0; --key) free_keys_.push_back(static_cast<MemoryKey>(key));
}

MemoryKey Ring::register_memory(std::span<std::byte> memory) {
    if (free_keys_.empty() || !replace_buffer(*ring_, free_keys_.back(), memory)) return unregistered_memory;
    const MemoryKey key = free_keys_.back();
    free_keys_.pop_back();
    return key;
}

void Ring::unregister_memory(MemoryKey key) {
    // Should this fail, the slot's next use releases the pages.
    replace_buffer(*ring_, key, {});
    free_keys_.push_back(key);
}

void Ring::submit(Io& io, Client& client) {
    io.scratch[0] = reinterpret_cast<uintptr_t>(&client);
    ++outstanding_;
    if (io_uring_sq_space_left(ring_.get()) > 0 && waiting_for_room_.empty()) [[likely]] {
        prepare(io);
    } else {
        waiting_for_room_.push(io);
    }
}

void Ring::prepare(Io& io) {
    const Client& client = *reinterpret_cast<Client*>(io.scratch[0]);
    const bool writing = io.operation == Operation::write;
    io_uring_sqe* const entry = io_uring_get_sqe(ring_.get());
    if (io.memory == unregistered_memory) {
        const int opcode = writing ? IORING_OP_WRITE : IORING_OP_READ;
        io_uring_prep_rw(opcode, entry, client.descriptor_, io.data, io.length, io.offset);
    } else {
        const int opcode = writing ? IORING_OP_WRITE_FIXED : IORING_OP_READ_FIXED;
        io_uring_prep_rw(opcode, entry, client.descriptor_, io.data, io.length, io.offset);
        entry->buf_index = io.memory;
    }
    if (writing && io.durable && client.writes_through_) entry->rw_flags = RWF_DSYNC;
    if (client.may_block_) entry->flags = IOSQE_ASYNC;
    io_uring_sqe_set_data(entry, &io);
}

bool Ring::poll() {
    while (!waiting_for_room_.empty() && io_uring_sq_space_left(ring_.get()) > 0) {
        prepare(waiting_for_room_.pop());
    }
    const bool kernel_holds_completions =
        IO_URING_READ_ONCE(*ring_->sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW);
    const bool entering = kernel_holds_completions || io_uring_sq_ready(ring_.get()) > 0;
    if (entering) enter();
    // Any outstanding transfer may be waiting for one of the kernel's threads, not just a new one.
    if (threads_.share_the_pollers_processor()) poller_.give_way_soon();
    return reap() || entering;
}

void Ring::enter() {
    ++batch_;
    threads_.place(*ring_);
    const int error = -io_uring_submit_and_get_events(ring_.get());
    // After a transient error the entries are still queued, and the next turn submits them again.
    const bool passing = error == EAGAIN || error == EBUSY || error == EINTR || error == ENOMEM;
    if (error > 0 && !passing) throw_errno("cannot submit to io_uring", error);
}

bool Ring::reap() {
    unsigned count = 0;
    unsigned head = 0;
    const io_uring_cqe* completion = nullptr;
    io_uring_for_each_cqe(ring_.get(), head, completion) {
        Io& io = *static_cast<Io*>(io_uring_cqe_get_data(completion));
        reinterpret_cast<Client*>(io.scratch[0])->transferred(io, completion->res);
        ++count;
    }
    io_uring_cq_advance(ring_.get(), count);
    outstanding_ -= count;
    return count > 0;
}

}  // namespace nvmeofd::storage
