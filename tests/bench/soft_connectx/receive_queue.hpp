// The card's end of a receive ring. A queue pair's own is cyclic; a shared one is a linked list.
#pragma once

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "tests/bench/soft_connectx/common.hpp"

namespace bench::soft_connectx {

struct ReceiveQueue {
    struct Receive {
        uint16_t index;
        std::span<const mlx5_wqe_data_seg> segments;
    };

    std::byte* ring = nullptr;
    const uint32_t* record = nullptr;  ///< counts what was ever posted
    uint32_t entries = 0;
    uint32_t stride = 0;
    uint32_t domain = 0;
    bool shared = false;

    bool reorders = shared;
    uint32_t users = 0;
    uint32_t taken = 0;
    uint16_t head = 0;
    uint32_t most_posted = 0;
    std::optional<Receive> held;
    uint32_t held_since = 0;

    uint32_t posted() const { return listed() + held.has_value(); }

    /// Shared receives complete out of order, as one host's message can take longer than another's.
    /// So one of them is always held back, for two rounds of the list.
    Receive take() {
        most_posted = std::max(most_posted, posted());
        if (held && (!listed() || taken - held_since >= 2 * entries)) return *std::exchange(held, {});
        if (reorders && !held && listed() > 1) {
            held = pop();
            held_since = taken;
        }
        return pop();
    }

private:
    uint16_t listed() const { return entries ? read_record(record) - taken : 0; }

    Receive pop() {
        // A list's last entry is never posted: its link is yet to be written.
        if (posted() > entries - shared) fail("receive queue overflow", posted());
        const uint16_t index = shared ? head : taken;
        ++taken;
        const std::byte* const entry = ring + size_t{index & (entries - 1)} * stride;
        const std::span segments(reinterpret_cast<const mlx5_wqe_data_seg*>(entry), stride / 16);
        if (!shared) return {index, segments};

        if (held && held->index == index) fail("a shared receive is listed again before it completes", index);
        head = be16toh(reinterpret_cast<const mlx5_wqe_srq_next_seg*>(entry)->next_wqe_index);
        if (head >= entries || head == index) fail("a shared receive has a broken link", index);
        return {index, segments.subspan(1)};
    }
};

}  // namespace bench::soft_connectx
