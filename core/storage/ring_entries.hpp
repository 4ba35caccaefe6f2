#pragma once

#include <liburing.h>

#include <span>

#include "core/error.hpp"
#include "core/storage/io.hpp"

/// What Ring and PolledRing share.
namespace nvmeofd::storage {

/// Linux allocates a submission's first 32 block requests together (BLK_MAX_REQUEST_COUNT), and the rest one
/// by one. That costs more than another system call.
inline constexpr unsigned most_in_a_submission = 32;

/// An empty `memory` frees the slot.
inline bool replace_buffer(io_uring& ring, MemoryKey key, std::span<std::byte> memory) {
    const iovec buffer{.iov_base = memory.data(), .iov_len = memory.size()};
    const __u64 no_tag = 0;
    return io_uring_register_buffers_update_tag(&ring, key, &buffer, &no_tag, 1) == 1;
}

/// The ring must have room. `memory` is the key under which this ring knows the data.
[[gnu::always_inline]] inline io_uring_sqe& queue_transfer(io_uring& ring, Io& io, int descriptor,
                                                           MemoryKey memory) {
    const bool writing = io.operation == Operation::write;
    io_uring_sqe& entry = *io_uring_get_sqe(&ring);
    if (!is_in_ring(memory)) {
        io_uring_prep_rw(writing ? IORING_OP_WRITE : IORING_OP_READ, &entry, descriptor, io.data, io.length,
                         io.offset);
    } else {
        io_uring_prep_rw(writing ? IORING_OP_WRITE_FIXED : IORING_OP_READ_FIXED, &entry, descriptor, io.data,
                         io.length, io.offset);
        entry.buf_index = memory;
    }
    io_uring_sqe_set_data(&entry, &io);
    return entry;
}

/// Submits what is queued, and has the kernel post what has completed. It does not wait.
inline void enter_ring(io_uring& ring) {
    const int error = -io_uring_submit_and_get_events(&ring);
    // After a transient error the entries are still queued, and the next turn submits them again.
    const bool passing = error == EAGAIN || error == EBUSY || error == EINTR || error == ENOMEM;
    if (error > 0 && !passing) throw_errno("cannot submit to io_uring", error);
}

/// Calls `transferred(io, result)` for each completion, and returns how many there were.
template <class Transferred>
[[gnu::always_inline]] inline unsigned reap_ring(io_uring& ring, Transferred transferred) {
    unsigned count = 0;
    unsigned head = 0;
    const io_uring_cqe* completion = nullptr;
    io_uring_for_each_cqe(&ring, head, completion) {
        transferred(*static_cast<Io*>(io_uring_cqe_get_data(completion)), completion->res);
        ++count;
    }
    io_uring_cq_advance(&ring, count);
    return count;
}

}  // namespace nvmeofd::storage
