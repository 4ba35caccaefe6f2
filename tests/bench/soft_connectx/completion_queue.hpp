// The card's end of a completion ring: owner bits, overflow, arming and resizing.
#pragma once

#include <infiniband/mlx5dv.h>

#include <memory>

#include "tests/bench/soft_connectx/event_file.hpp"

namespace bench::soft_connectx {

struct CompletionQueue {
    uint64_t user_handle;
    std::byte* ring;
    const uint32_t* record;  ///< the consumer index, then the request for an event
    uint32_t entries;
    uint32_t stride;  ///< 64 or 128
    uint32_t doorbell_page;
    std::shared_ptr<EventFile> channel;

    uint32_t users = 0;
    uint32_t produced = 0;
    uint32_t events = 0;
    bool armed = false;
    uint32_t armed_at = 0;
    bool hungry = false;  ///< it was empty when the host's turn came in this step

    uint32_t unconsumed() const { return (produced - read_record(record)) & index_mask; }

    /// The longest message that is put into the entry instead of its buffer.
    uint32_t scatter_limit() const { return stride / 2; }

    void push(const mlx5_cqe64& entry, uint8_t opcode, Bytes scattered = {});
    void resize(std::byte* new_ring, uint32_t new_entries);

    /// A doorbell has been rung on its page.
    void read_arming();

    /// Returns whether it raised an event.
    bool notify();

    static constexpr uint32_t index_mask = 0xffffff;
};

}  // namespace bench::soft_connectx
