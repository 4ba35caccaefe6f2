// The host's script: connect, perhaps drop out or lose the card and come back, then measure. Callers hold the
// card's lock.
#pragma once

#include <rdma/rdma_cma.h>

#include <chrono>
#include <list>

#include "tests/bench/soft_connectx/card.hpp"

namespace bench::soft_connectx {

class Host {
public:
    void accepted(rdma_cm_id* id, QueuePair& pair);
    void rejected(rdma_cm_id* id, uint16_t status);

    /// False once the host has dropped the connection.
    bool wants(rdma_cm_id* id) const { return std::ranges::count(connections_, id, &Connection::id); }

    /// The target has ended a connection, or destroyed its id.
    void lost(rdma_cm_id* id);

    /// After each step of the card.
    void advance();

    bool expects_progress() const;

private:
    enum class Phase { away, enabling, connecting, running, card_removed };
    enum class Goal { warming, measuring, finished };

    struct Connection {
        rdma_cm_id* id;
        HostQueue queue;
        bool accepted = false;
    };

    void come_back();
    void connect(uint16_t queue_id);
    void connect_io_queues();
    bool all_connected() const;
    void detach(const Connection& connection);
    void pause_between_batches();
    void suffer(const char* what, uint64_t value);
    void drop_out();
    void pull_card();
    void pursue_goal();
    void finish();

    Phase phase_ = Phase::away;
    Goal goal_ = Goal::warming;
    Controller controller_;
    std::list<Connection> connections_;
    uint32_t drop_outs_ = 0, removals_ = 0;
    uint64_t commands_at_connect_ = 0;
    Measurement measurement_;
    std::chrono::steady_clock::time_point resume_at_, come_back_at_;
    uint64_t completions_seen_ = 0;
};

inline Host& host() {
    static Host& one = *new Host;
    return one;
}

}  // namespace bench::soft_connectx
