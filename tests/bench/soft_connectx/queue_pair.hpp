// The card's end of a reliable connection: it executes send entries and delivers capsules.
#pragma once

#include "tests/bench/host/queue.hpp"
#include "tests/bench/soft_connectx/completion_queue.hpp"
#include "tests/bench/soft_connectx/memory_keys.hpp"
#include "tests/bench/soft_connectx/receive_queue.hpp"

namespace bench::soft_connectx {

struct QueuePair {
    uint64_t user_handle;
    uint32_t number;
    uint32_t user_index;  ///< how libmlx5 finds it from a completion
    uint32_t domain;
    uint32_t doorbell_page;
    bool scatters_to_completions;
    std::byte* send_ring;
    uint32_t send_blocks;  ///< of 64 bytes
    const uint32_t* send_record;
    CompletionQueue* send_completions;
    CompletionQueue* receive_completions;
    ReceiveQueue own_receives;
    ReceiveQueue* shared_receives;
    std::shared_ptr<EventFile> async_events;

    ibv_qp_state state = IBV_QPS_RESET;
    uint8_t read_depth = 0;
    uint32_t events = 0;
    HostQueue* peer = nullptr;

    // Counters of blocks, each at or behind the one before.
    uint16_t rung = 0;  ///< the doorbell record, as of the last doorbell
    uint16_t executed = 0;
    uint16_t reported = 0;  ///< covered by a completion

    ReceiveQueue& receives() { return shared_receives ? *shared_receives : own_receives; }

    void ring_doorbell();
    void enter(ibv_qp_state next);
    void run_sends();
    void deliver_capsules();

private:
    struct Request;
    Request fetch() const;
    uint32_t execute(const Request& request);
    uint32_t send(const Request& request);
    uint32_t transfer(const Request& request);
    void deliver(const Capsule& capsule);
    mlx5_cqe64 completion(uint16_t index, uint32_t bytes, uint8_t send_opcode = 0) const;
    void complete_in_error(CompletionQueue& queue, mlx5_cqe64 entry, uint8_t opcode, uint8_t syndrome);
};

}  // namespace bench::soft_connectx
