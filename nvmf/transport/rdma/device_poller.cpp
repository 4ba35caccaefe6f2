#include "nvmf/transport/rdma/device_poller.hpp"

#include <algorithm>

namespace nvmeofd::transport {
namespace {

/// A queue is parked after two to three of these without a completion.
constexpr std::chrono::milliseconds parking_period{10};

/// Checking for events is a system call. A parked queue is checked after this time or this many turns.
constexpr std::chrono::microseconds event_check_period{50};
constexpr unsigned event_check_turns = 64;

}  // namespace

DevicePoller::DevicePoller(Poller& poller, const DevicePollerSetup& setup)
    : keys_{.zeroes = setup.zeroes, .zeroes_key = setup.zeroes_key},
      device_(setup.device),
      poller_(poller),
      channel_(*setup.channel),
      completions_(poller, channel_.descriptor(), [this] { take_events(); }),
      parks_(!setup.shared_completions) {
    if (parks_) poller_.add(*this);
    std::ranges::copy(setup.region_keys, keys_.regions.begin());
}

DevicePoller::~DevicePoller() {
    if (parks_) poller_.remove(*this);
    for (const auto& [id, ring] : shared_rings_) ring->stop();
}

std::shared_ptr<ReceiveRing> DevicePoller::ring_for(const ConnectionSetup& setup, storage::Engine& engine) {
    if (!setup.ring.shared) return std::make_shared<ReceiveRing>(setup.ring, *setup.queue_pair, engine);
    auto& ring = shared_rings_[setup.ring.id];
    if (!ring) ring = std::make_shared<ReceiveRing>(setup.ring, *setup.queue_pair, engine);
    if (halted_) ring->stop();
    return ring;
}

void DevicePoller::drop_ring(uint64_t id) {
    if (const auto dropped = shared_rings_.extract(id)) dropped.mapped()->stop();
}

void DevicePoller::add(Connection& connection) {
    const bool number_was_free = connections_.emplace(connection.queue_pair_number(), &connection).second;
    NVMEOFD_ASSERT(number_was_free);
    const auto cq = std::ranges::find(active_cqs_, connection.setup().completions, &ActiveCq::queue);
    if (cq == active_cqs_.end()) {
        active_cqs_.push_back({connection.setup().completions, reap_for(*connection.setup().completions)});
    } else {
        ++cq->connections;
    }
}

void DevicePoller::remove(const Connection& connection) {
    connections_.erase(connection.queue_pair_number());
    recent_[connection.queue_pair_number() % recent_.size()] = nullptr;
    if (parked_.erase(connection.setup().completions->get())) return;
    const auto cq = std::ranges::find(active_cqs_, connection.setup().completions, &ActiveCq::queue);
    if (--cq->connections == 0) active_cqs_.erase(cq);
}

void DevicePoller::halt() {
    halted_ = true;
    for (ActiveCq& cq : active_cqs_) cq.reap = reap_for(*cq.queue);
    for (const auto& [id, ring] : shared_rings_) ring->stop();
}

bool DevicePoller::arm_or_close(rdma::CompletionQueue& queue) {
    if (halted_ || queue.arm()) return true;
    close_all(queue, {target::CloseCode::transport_error, "cannot wait for completions"});
    return false;
}

void DevicePoller::arm_cqs() {
    for (const ActiveCq& cq : active_cqs_) arm_or_close(*cq.queue);
}

/// Returns whether there were any events. An event may belong to a queue that has since been destroyed.
bool DevicePoller::take_events() {
    if (!parks_) return channel_.consume_event() != nullptr;
    bool any = false;
    while (const ibv_cq* const signalled = channel_.consume_event()) {
        any = true;
        if (const auto parked = parked_.extract(signalled)) {
            active_cqs_.push_back({parked.mapped(), reap_for(*parked.mapped())});
            continue;
        }
        // It is no longer armed, and so must not be parked.
        const auto cq =
            std::ranges::find(active_cqs_, signalled, [](const ActiveCq& one) { return one.queue->get(); });
        if (cq != active_cqs_.end()) cq->used = true;
    }
    return any;
}

/// Arming raises no event for completions that are already in the queue. So a queue is armed in one call and
/// parked in the next, and is polled in between.
void DevicePoller::park_idle_cqs() {
    for (ActiveCq& cq : active_cqs_) {
        const bool idle = !std::exchange(cq.used, false);
        if (idle && cq.armed) {
            parked_.emplace(cq.queue->get(), cq.queue);
            cq.connections = 0;
        } else {
            cq.armed = idle && arm_or_close(*cq.queue);
        }
    }
    std::erase_if(active_cqs_, [](const ActiveCq& cq) { return cq.connections == 0; });
}

bool DevicePoller::poll() {
    const Time now = poller_.now();
    if (now >= next_parking_) {
        next_parking_ = now + parking_period;
        park_idle_cqs();
    }
    if (parked_.empty() || (++turns_since_event_check_ < event_check_turns && now < next_event_check_)) {
        return false;
    }
    turns_since_event_check_ = 0;
    next_event_check_ = now + event_check_period;
    return take_events();
}

void DevicePoller::close_all(const rdma::CompletionQueue& broken, const target::CloseReason& reason) {
    for (const auto& [number, connection] : connections_) {
        if (connection->setup().completions == &broken) connection->close(reason);
    }
}

}  // namespace nvmeofd::transport
