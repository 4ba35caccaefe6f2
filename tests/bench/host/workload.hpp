#pragma once

#include "tests/bench/host/support.hpp"

namespace bench {

/// What the host is to do, from the environment.
struct Workload {
    std::string nqn = text_setting("NULL_NIC_NQN", "nqn.2026-12.io.example:bench");
    bool writing = text_setting("NULL_NIC_OP", "read") == "write";
    bool verifying = text_setting("NULL_NIC_OP", "read") == "verify";
    std::string ledger_file = text_setting("NULL_NIC_LEDGER", "");
    bool sequential = text_setting("NULL_NIC_PATTERN", "random") == "sequential";
    bool prefill = number_setting("NULL_NIC_PREFILL", 0);
    uint32_t io_bytes = number_setting("NULL_NIC_BYTES", 4096);
    uint32_t depth = number_setting("NULL_NIC_DEPTH", 32);
    uint32_t busy_queues = number_setting("NULL_NIC_QUEUES", 4);
    uint32_t idle_queues = number_setting("NULL_NIC_IDLE_QUEUES", 0);
    uint64_t warm_up = number_setting("NULL_NIC_WARM_UP", 4096);  ///< commands for each busy queue
    uint64_t commands = number_setting("NULL_NIC_COMMANDS", 10'000'000);
    uint32_t duration_ms = number_setting("NULL_NIC_DURATION_MS", 0);
    uint32_t delay_ms = number_setting("NULL_NIC_DELAY_MS", 1000);
    std::string start_file = text_setting("NULL_NIC_START_FILE", "");

    uint32_t io_queues() const { return busy_queues + idle_queues; }
};

inline const Workload& workload() {
    static const Workload& one = *new Workload;  // threads outlive static destructors
    return one;
}

}  // namespace bench
