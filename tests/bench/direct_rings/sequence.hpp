#pragma once

#include <deque>
#include <set>

#include "tests/bench/direct_rings/endpoint.hpp"
#include "tests/bench/soft_connectx/card.hpp"
#include "tests/sim/fabric/dice.hpp"

namespace nvmeofd::rdma {

/// All that a card or a caller can observe, with a label and raw bytes or a text for each thing.
using Transcript = std::vector<std::string>;

enum class Receives { own, shared, shared_out_of_order };

/// Seeded operations on an endpoint. It plays the card too: the soft ConnectX answers the kernel's commands,
/// but never runs, so any key, address and completion will do.
class Sequence {
public:
    Sequence(Provider provider, Receives receives, uint64_t seed);

    /// Moves the completion queue on, without a transcript.
    void skip_completions(uint32_t count);

    Transcript run(unsigned steps);

    /// The share of the shared receives whose entry followed the one before.
    double contiguity() const { return double(contiguous_receives_) / double(receives_); }

private:
    using CardQueuePair = bench::soft_connectx::QueuePair;
    using CardReceives = bench::soft_connectx::ReceiveQueue;

    struct Sent {
        uint16_t counter;
        uint8_t opcode;
        bool signalled;
        uint32_t bytes;
    };

    struct Pair {
        CardQueuePair* card = nullptr;
        uint16_t counter = 0;
        std::deque<Sent> sent;
        uint32_t unpolled_sends = 0;  ///< completed, and still taking room
        uint32_t receives = 0;        ///< posted and not yet polled; the first pair counts the shared ones
        uint32_t unpolled_receives = 0;
    };

    void post_sends(size_t index);
    Sent add_send(auto& batch, uint16_t counter);
    void post_receives(size_t index);
    void complete_send(Pair& pair);
    void complete_receive(size_t index);
    void poll();
    void arm();
    void raise_event();

    ibv_sge piece(uint32_t least_bytes);
    void complete(const Pair& pair, uint8_t opcode, uint16_t counter, uint32_t bytes, uint8_t send_opcode,
                  bool scatters);
    void note(std::string_view what, const void* data, size_t bytes);
    void note_send_registers(const Pair& pair);
    Pair& receive_counts(size_t index) { return pairs_[endpoint_.shared_receives ? 0 : index]; }
    bench::soft_connectx::CompletionQueue& card_completions() { return *pairs_[0].card->send_completions; }

    Endpoint endpoint_;
    sim::Dice dice_;
    std::array<Pair, 2> pairs_;
    WorkId last_id_ = 0;
    std::set<WorkId> receive_ids_;
    std::optional<size_t> first_half_;  ///< of the doorbell register
    uint16_t last_receive_ = 0;
    uint64_t receives_ = 0;
    uint64_t contiguous_receives_ = 0;
    Transcript transcript_;
};

}  // namespace nvmeofd::rdma
