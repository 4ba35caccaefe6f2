#pragma once

#include "nvmf/target/io/buffer_allocator.hpp"
#include "nvmf/target/io/semaphore.hpp"

namespace nvmeofd::target {

/// What one poll group's queues from one IP address share. A peer can claim any host NQN, so resources used
/// outside a namespace are charged to its address, and more connections do not raise its limits.
struct Peer {
    /// Enough for Identify and the ANA log without borrowing, and for 16 Connects at once.
    static constexpr size_t allowance = 64 * KiB;

    explicit Peer(Semaphore::Congested& congested) : key_exchanges(2, congested) {}

    Borrowed borrowed;
    Quota commands{allowance, borrowed, borrowed};
    Quota handshakes{allowance, borrowed, borrowed, Purpose::handshake};
    Semaphore key_exchanges;
    size_t queues = 0;
};

}  // namespace nvmeofd::target
