#include "tests/bench/soft_connectx/host.hpp"

#include <csignal>

#include "tests/bench/soft_connectx/connection_manager.hpp"
#include "tests/bench/soft_connectx/uverbs.hpp"

namespace bench::soft_connectx {
namespace {

constexpr std::chrono::milliseconds retry_delay(20);
constexpr uint64_t commands_before_removal = 1000;

}  // namespace

/// Only once the target has cleared up after the last association, so that a lost receive shows as a stall.
void Host::come_back() {
    if (goal_ == Goal::finished || !first_listener() || !card().drained() || open_connection_ids()) return;
    if (std::chrono::steady_clock::now() < come_back_at_) return;
    phase_ = Phase::enabling;
    controller_ = {};
    commands_at_connect_ = card().counts.commands;
    connect(0);
}

void Host::connect(uint16_t queue_id) {
    rdma_cm_id* const id = request_connection(first_listener(), controller_.connection_request(queue_id));
    connections_.push_back({id, HostQueue(controller_, queue_id)});
}

void Host::connect_io_queues() {
    if (!first_listener()) return suffer("the listener has gone", 0);
    phase_ = Phase::connecting;
    for (uint32_t id = 1; id <= workload().io_queues(); ++id) connect(id);
}

bool Host::all_connected() const {
    return std::ranges::all_of(connections_, [](const Connection& one) { return one.queue.connected(); });
}

void Host::accepted(rdma_cm_id* id, QueuePair& pair) {
    if (pair.state != IBV_QPS_RTS) fail("a queue pair was accepted before RTS", pair.number);
    Connection& connection = *std::ranges::find(connections_, id, &Connection::id);
    connection.accepted = true;
    pair.peer = &connection.queue;
    raise_event(id, RDMA_CM_EVENT_ESTABLISHED);
}

void Host::rejected(rdma_cm_id* id, uint16_t status) {
    connections_.remove_if([id](const Connection& connection) { return connection.id == id; });
    suffer("a connection was rejected with status", status);
}

void Host::lost(rdma_cm_id* id) {
    if (wants(id)) suffer("the target disconnected", 0);
}

void Host::detach(const Connection& connection) {
    for (const auto& pair : card().queue_pairs) {
        if (pair && pair->peer == &connection.queue) pair->peer = nullptr;
    }
}

/// What a target may do to a host when it is told to, but not of its own accord.
void Host::suffer(const char* what, uint64_t value) {
    if (!settings().persist && goal_ != Goal::finished) fail(what, value);
    come_back_at_ = std::chrono::steady_clock::now() + retry_delay;
    drop_out();
}

/// With commands in flight. Every other time, the target's sends fail instead of waiting to be flushed.
void Host::drop_out() {
    phase_ = Phase::away;
    card().retries_run_out = ++drop_outs_ % 2 == 0;
    for (const Connection& connection : connections_) {
        detach(connection);
        raise_event(connection.id, connection.accepted ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_REJECTED);
    }
    connections_.clear();
}

void Host::pull_card() {
    phase_ = Phase::card_removed;
    ++removals_;
    for (const Connection& connection : connections_) detach(connection);
    connections_.clear();
    remove_card();
    announce_removal();
}

/// So that a poller arms its queue and sleeps.
void Host::pause_between_batches() {
    const auto now = std::chrono::steady_clock::now();
    if (completions_seen_ != card().counts.completions) {
        completions_seen_ = card().counts.completions;
        resume_at_ = now + std::chrono::microseconds(settings().pause_us);
    }
    card().host_pauses = now < resume_at_;
}

void Host::advance() {
    if (settings().pause_us) pause_between_batches();
    if (const uint16_t status = std::exchange(card().failed_status, 0))
        suffer("a command failed with status", status);
    switch (phase_) {
    case Phase::away: return come_back();
    case Phase::enabling:
        if (all_connected()) connect_io_queues();
        return;
    case Phase::connecting:
        if (all_connected()) {
            phase_ = Phase::running;
            report_connected();
        }
        [[fallthrough]];
    case Phase::running: return pursue_goal();
    case Phase::card_removed:
        if (!card().released() || ids_on_card()) return;
        card().reinsert();
        phase_ = Phase::away;
    }
}

void Host::pursue_goal() {
    const uint64_t commands = card().counts.commands - commands_at_connect_;
    if (drop_outs_ < settings().reconnects) {
        // Some drop-outs come while queues are still connecting.
        if (commands >= (drop_outs_ % 7 ? 97U << drop_outs_ % 7 : 0)) drop_out();
    } else if (phase_ != Phase::running) {
        return;
    } else if (removals_ < settings().removals) {
        if (commands >= commands_before_removal) pull_card();
    } else if (goal_ == Goal::warming) {
        if (card().counts.commands < workload().warm_up * workload().busy_queues || controller_.prefilling())
            return;
        goal_ = Goal::measuring;
        measurement_.start(card().counts);
    } else if (goal_ == Goal::measuring && measurement_.is_long_enough(card().counts)) {
        finish();
    }
}

bool Host::expects_progress() const {
    const bool shut_out = settings().persist && phase_ == Phase::away && !first_listener();
    return goal_ != Goal::finished && workload().busy_queues && !shut_out;
}

void Host::finish() {
    goal_ = Goal::finished;
    measurement_.finish(card().counts);
    std::printf("null-nic: card drop_outs=%u removals=%u wake_ups=%" PRIu64 " shared_receive_queues=%zu\n",
                drop_outs_, removals_, card().wake_ups, card().shared_receive_queues.size());
    std::fflush(stdout);
    if (!settings().terminate) _exit(0);
    kill(getpid(), SIGTERM);  // the load goes on while the target stops
}

}  // namespace bench::soft_connectx

/// The daemon ends this way, and must have closed its connections if it claims success.
extern "C" void _Exit(int status) noexcept {
    using bench::soft_connectx::card;
    card().lock.lock();
    if (status == 0 && card().has_queue_pairs()) {
        card().describe();
        bench::fail("the target left queue pairs behind");
    }
    _exit(status);
}
