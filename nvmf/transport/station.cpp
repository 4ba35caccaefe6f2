#include "nvmf/transport/station.hpp"

#include <algorithm>

namespace nvmeofd::transport {

Station::Station(Poller& poller, const StationSetup& setup)
    : keys_{.zeroes = setup.zeroes, .zeroes_key = setup.zeroes_key},
      device_(setup.device),
      completions_(poller, setup.channel->descriptor(),
                   [channel = setup.channel] { channel->consume_event(); }) {
    std::ranges::copy(setup.region_keys, keys_.regions.begin());
}

Station::~Station() {
    for (const auto& [id, ring] : shared_rings_) ring->stop();
}

std::shared_ptr<ReceiveRing> Station::ring_for(const ConnectionSetup& setup, storage::Engine& engine) {
    if (!setup.ring.shared) return std::make_shared<ReceiveRing>(setup.ring, setup.queue_pair, engine);
    auto& ring = shared_rings_[setup.ring.id];
    if (!ring) ring = std::make_shared<ReceiveRing>(setup.ring, nullptr, engine);
    return ring;
}

void Station::drop_ring(uint64_t id) {
    if (const auto dropped = shared_rings_.extract(id)) dropped.mapped()->stop();
}

void Station::add(Connection& connection) {
    const bool number_was_free = connections_.emplace(connection.queue_pair_number(), &connection).second;
    NVMEOFD_ASSERT(number_was_free);
    const auto feed = std::ranges::find(feeds_, connection.setup().completions, &Feed::queue);
    if (feed == feeds_.end()) {
        feeds_.push_back({connection.setup().completions, 1});
    } else {
        ++feed->connections;
    }
}

void Station::remove(const Connection& connection) {
    connections_.erase(connection.queue_pair_number());
    recent_[connection.queue_pair_number() % recent_.size()] = nullptr;
    const auto feed = std::ranges::find(feeds_, connection.setup().completions, &Feed::queue);
    if (--feed->connections == 0) feeds_.erase(feed);
}

void Station::arm() {
    for (const Feed& feed : feeds_) {
        if (!feed.queue->arm())
            close_all(*feed.queue, {target::EndReason::transport_error, "cannot wait for completions"});
    }
}

void Station::close_all(const rdma::CompletionQueue& broken, const target::Ending& ending) {
    for (const auto& [number, connection] : connections_) {
        if (connection->setup().completions == &broken) connection->close(ending);
    }
}

}  // namespace nvmeofd::transport
