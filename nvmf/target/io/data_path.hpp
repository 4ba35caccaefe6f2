#pragma once

#include "nvmf/target/queue.hpp"

/// The steps that commands on a namespace are made of, in the order in which they take them:
///
///     read    rate limit, buffer, disk
///     write   rate limit, buffer, fetch, gate, disk     when the data is on the host
///             gate, rate limit, disk                    when it came with the command, or there is none
///
/// A modifying command enters the write gate as soon as it has its data, because its host may time it out and
/// resend it. To avoid deadlock, it takes pool buffers before entering the gate. After any wait, access is
/// checked again just before each operation is submitted to the disk.
///
/// Waiting inside the gate for its own host's rate limit would hold up other hosts' writes. So there it waits
/// only for the namespace's, and its answer waits for the host's.
namespace nvmeofd::target {

/// Sets the request's offset and length from a range of blocks.
[[gnu::always_inline]] inline Status locate(Request& request, const Route& route, uint64_t first,
                                            uint64_t count) {
    if (first >= route.blocks || count > route.blocks - first) [[unlikely]] {
        return blame(request, dword(10), status::lba_out_of_range);
    }
    request.offset = first << route.block_shift;
    request.length = count << route.block_shift;
    return status::success;
}

/// The same for a command that moves those blocks from or to the host.
[[gnu::always_inline]] inline Status locate_transfer(Request& request, const Route& route) {
    const spec::Command& command = request.command;
    if (const Status wrong = locate(request, route, command.first_block(), command.block_count()))
        return wrong;
    if (request.length > limits::transfer_bytes) [[unlikely]] {
        return blame(request, dword(12));
    }
    if (request.length != request.offered) [[unlikely]] {
        return blame(request, dword(8), status::sgl_length_invalid);
    }
    return status::success;
}

/// For an admitted request that its route allows.
void start_read(Request& request, const Route& route);
void start_write(Request& request, const Route& route);

/// Takes a buffer, and has the transport fill it. The request's `then` runs once the data is there.
[[gnu::always_inline]] inline void fetch_data(Request& request, uint32_t bytes) {
    Queue& queue = *request.queue;
    if (queue.poll_group().buffers().take(request, *request.quota, bytes)) queue.fetch(request, bytes);
}

/// Points the operation at the host's data.
inline void use_payload(Request& request) {
    request.data = request.capsule_data ? request.capsule_data : request.buffer->data;
    request.memory = request.capsule_data ? request.capsule_memory : request.buffer->key;
}

/// Enters the write gate with the request's ticket. finish() leaves the gate if leave_gate() has not.
Progress enter_gate(Request& request);
void leave_gate(Request& request);

/// Leaves the gate, and waits for the host's rate limit.
Progress delay_answer(Request& request, uint64_t bytes);

/// Has the disk carry out the request's operation. A failure ends the request.
Progress perform(Request& request);

/// The part of perform() that runs once the channel has room for another operation.
void submit_to_disk(Request& request);

}  // namespace nvmeofd::target
