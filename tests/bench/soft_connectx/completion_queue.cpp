#include "tests/bench/soft_connectx/completion_queue.hpp"

namespace bench::soft_connectx {

void CompletionQueue::push(const mlx5_cqe64& entry, uint8_t opcode, Bytes scattered) {
    if (unconsumed() >= entries) fail("completion queue overflow, or a wrong consumer index", unconsumed());
    std::byte* const slot = ring + size_t{produced & (entries - 1)} * stride;
    auto* const out = reinterpret_cast<mlx5_cqe64*>(slot + stride - sizeof entry);
    std::memcpy(out, &entry, offsetof(mlx5_cqe64, op_own));

    uint8_t last_byte = opcode << 4 | ((produced & entries) != 0);
    if (!scattered.empty()) {
        const bool small = scattered.size() <= 32;
        std::memcpy(small ? static_cast<void*>(out) : slot, scattered.data(), scattered.size());
        last_byte |= small ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
    }
    __atomic_store_n(&out->op_own, last_byte, __ATOMIC_RELEASE);
    ++produced;
}

/// The old ring ends with a marker, and the library moves what precedes it.
void CompletionQueue::resize(std::byte* new_ring, uint32_t new_entries) {
    push({}, MLX5_CQE_RESIZE_CQ);
    ring = new_ring;
    entries = new_entries;
}

/// A request that bears the sequence number of an event already sent is a repeat, and is ignored.
void CompletionQueue::read_arming() {
    const uint32_t request = read_record(record + 1);
    if (!channel || (request >> 28 & 3) != (events & 3)) return;
    if (request & MLX5_CQ_DB_REQ_NOT_SOL) fail("events for solicited completions are not modelled");
    armed = true;
    armed_at = request & index_mask;
}

bool CompletionQueue::notify() {
    if (!armed || (produced & index_mask) == armed_at) return false;
    armed = false;
    ++events;
    channel->raise(user_handle);
    return true;
}

}  // namespace bench::soft_connectx
