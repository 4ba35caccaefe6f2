#include "core/storage/ring.hpp"

#include <array>
#include <climits>

#include "core/log.hpp"
#include "core/storage/polled_ring.hpp"

namespace nvmeofd::storage {
namespace {

constexpr unsigned submission_entries = 1024;

/// Not a limit on what is outstanding, which hung disks could use up: the kernel keeps the overflow.
constexpr unsigned completion_entries = 4096;

int set_up_ring(io_uring& ring, unsigned flags) {
    io_uring_params parameters{.cq_entries = completion_entries, .flags = flags | IORING_SETUP_CQSIZE};
    return io_uring_queue_init_params(submission_entries, &ring, &parameters);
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
    if (io_uring_register_buffers_sparse(ring_.get(), ring_memory_keys) < 0) return;
    for (int key = ring_memory_keys - 1; key >= 0; --key) free_keys_.push_back(static_cast<MemoryKey>(key));
}

Ring::~Ring() = default;

MemoryKey Ring::register_memory(std::span<std::byte> memory) {
    if (free_keys_.empty() || !replace_buffer(*ring_, free_keys_.back(), memory)) return unregistered_memory;
    const MemoryKey key = free_keys_.back();
    free_keys_.pop_back();
    registered_[key] = memory;
    if (polled_) polled_->set_memory(key, memory);
    return key;
}

void Ring::unregister_memory(MemoryKey key) {
    // Should this fail, the slot's next use releases the pages.
    replace_buffer(*ring_, key, {});
    if (polled_) polled_->set_memory(key, {});
    registered_.erase(key);
    free_keys_.push_back(key);
}

bool Ring::enable_polling() {
    if (polled_) return true;
    try {
        polled_ = std::make_unique<PolledRing>(poller_);
    } catch (const Error& error) {
        log::debug("{}", error.what());
        return false;
    }
    for (const auto& [key, memory] : registered_) polled_->set_memory(key, memory);
    return true;
}

void Ring::submit_polled(Io& io, Client& client) {
    if (!polled_->has_room()) return submit(io, client);
    io.scratch[0] = reinterpret_cast<uintptr_t>(&client);
    ++outstanding_;
    polled_->submit(io, client.descriptor_);
}

void Ring::submit(Io& io, Client& client) {
    io.scratch[0] = reinterpret_cast<uintptr_t>(&client);
    ++outstanding_;
    if (io_uring_sq_space_left(ring_.get()) > 0 && waiting_for_room_.empty()) [[likely]] {
        prepare(io);
        if (io_uring_sq_ready(ring_.get()) == most_in_a_submission && !client.may_block_) enter();
    } else {
        waiting_for_room_.push(io);
    }
}

void Ring::prepare(Io& io) {
    const Client& client = *reinterpret_cast<Client*>(io.scratch[0]);
    io_uring_sqe& entry = queue_transfer(*ring_, io, client.descriptor_, io.memory);
    if (io.durable && io.operation == Operation::write && client.writes_through_) entry.rw_flags = RWF_DSYNC;
    if (client.may_block_) entry.flags = IOSQE_ASYNC;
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
    unsigned count = reap_ring(*ring_, transferred);
    const bool polls = polled_ && !polled_->idle();
    if (polls) count += polled_->poll(transferred);
    outstanding_ -= count;
    return count > 0 || entering || (polls && polled_->expects_more());
}

void Ring::enter() {
    ++batch_;
    threads_.place(*ring_);
    enter_ring(*ring_);
}

}  // namespace nvmeofd::storage
