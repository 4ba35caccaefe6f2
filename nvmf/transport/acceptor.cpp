#include "nvmf/transport/acceptor.hpp"

#include <algorithm>

namespace nvmeofd::transport {

using target::EndReason;

/// The listener's half of a connection. Members go in reverse: the queue pair before its memory and id.
struct Acceptor::Peer final : EventTaker {
    Peer(Acceptor& acceptor, Supplies& supplies, const Terms& terms)
        : acceptor(acceptor), supplies(supplies), terms(terms) {}

    void take(rdma::ConnectionEvent& event) override { acceptor.happened(*this, event); }

    /// The poller has the connection from our `adopt` until our `destroyed`, and messages keep their order.
    template <class Message>
    void tell(Message message) {
        supplies.reactor().post(
            [number = info.id, message](Reactor& reactor) { message(reactor.connection(number)); });
    }

    Acceptor& acceptor;
    Supplies& supplies;
    const Terms terms;
    ConnectionInfo info;
    std::optional<std::string> stranger_from;
    bool ending = false;  ///< either side has decided to close it

    Supplies::Berth berth;
    rdma::ConnectionId id;
    PinnedMemory own_receives;
    PinnedMemory responses;
    std::unique_ptr<rdma::QueuePair> queue_pair;
};

Acceptor::Acceptor(Poller& poller, rdma::Provider provider, size_t max_connections)
    : poller_(poller),
      max_connections_(max_connections),
      listeners_(
          poller, [this](target::PortId port, rdma::ConnectionEvent& event) { requested(port, event); },
          [this](const rdma::ConnectionId& id) { devices_.of(id); }),
      devices_(poller, provider,
               [this](DeviceNumber device, const rdma::DeviceEvent& event) { happened(device, event); }),
      grace_(poller, [this] { close_everything(); }) {}

Acceptor::~Acceptor() = default;

void Acceptor::add(Reactor& reactor, const SuppliesOptions& options) {
    reactor.set_owner(*this);
    supplies_.push_back(std::make_unique<Supplies>(reactor, poller_, supplies_.size(), options));
}

void Acceptor::listen(const std::vector<ListenerSettings>& wanted) {
    if (phase_ != Phase::serving) return;
    for (const target::PortId gone : listeners_.set(wanted)) {
        for (const auto& [number, peer] : peers_) {
            if (peer->info.port == gone) close(*peer, {EndReason::listener_removed, ""});
        }
    }
}

Report Acceptor::report() const {
    Report report{.listeners = listeners_.states()};
    for (const auto& [number, peer] : peers_) {
        if (!peer->ending) report.connections.push_back(peer->info);
    }
    for (const auto& supplies : std::span(supplies_).subspan(1))
        report.buffers.push_back({supplies->allocated(), supplies->cap()});
    history_.fill(report);
    return report;
}

// Accepting

void Acceptor::reject(rdma::ConnectionId& id, spec::CmStatus status, std::string_view why) {
    history_.rejected(poller_.now(), id.peer_address().to_string(), why);
    const spec::CmReject reply{.status = status};
    id.reject(std::as_bytes(std::span(&reply, 1)));
}

/// Anyone can open connections and say nothing, so one address may do that with only half of them.
std::optional<std::string> Acceptor::objection_to(const rdma::Address& peer) const {
    if (peers_.size() >= max_connections_) {
        return fmt::format("there are {} already; raise \"rdma\".\"max_connections\"", max_connections_);
    }
    const auto strangers = strangers_.find(peer.ip());
    if (strangers == strangers_.end() || strangers->second < max_connections_ / 2) return std::nullopt;
    return fmt::format("it has {} that are not connected to any subsystem", strangers->second);
}

size_t Acceptor::choose_reactor(const Terms& terms, const rdma::Device& device) const {
    if (terms.queue_id == 0) return 0;
    const auto cost = [&](const auto& supplies) {
        const bool far = device.numa_node() >= 0 && supplies->numa_node() != device.numa_node();
        return std::pair(far, supplies->connections());
    };
    return std::ranges::min_element(supplies_.begin() + 1, supplies_.end(), {}, cost) - supplies_.begin();
}

ConnectionSetup Acceptor::equip(Peer& peer, const std::shared_ptr<rdma::Device>& device) {
    const Terms& terms = peer.terms;
    const int node = peer.supplies.numa_node();
    RingSetup ring = peer.berth.ring;
    if (!ring.shared) {
        peer.own_receives = PinnedMemory(device, terms.entries * RingSetup::bytes_each, node);
        ring = {.memory = peer.own_receives.memory,
                .local_key = peer.own_receives.region.local_key(),
                .size = terms.entries};
    }
    const rdma::Capacities wanted{terms.send_slots, terms.entries, 2, sizeof(spec::Completion)};
    peer.queue_pair = rdma::QueuePair::create(device, peer.id, {peer.berth.completions, ring.shared, wanted});
    if (peer.queue_pair->capacities().inline_bytes < sizeof(spec::Completion)) {
        peer.responses =
            PinnedMemory(device, (terms.entries + terms.send_slots) * sizeof(spec::Completion), node);
    }
    return {.origin = {peer.info.id, peer.info.port, terms.queue_id, terms.entries, terms.largest_entries,
                       peer.info.peer, peer.id.local_address().ip()},
            .device = peer.berth.device,
            .queue_pair = peer.queue_pair.get(),
            .completions = peer.berth.completions,
            .ring = ring,
            .send_slots = terms.send_slots,
            .read_depth = terms.read_depth,
            .can_invalidate = device->limits().send_with_invalidate,
            .responses = peer.responses.memory,
            .responses_key = peer.responses.region ? peer.responses.region.local_key() : 0};
}

void Acceptor::requested(target::PortId port, rdma::ConnectionEvent& event) {
    const rdma::Address address = event.request.peer_address();
    if (const auto objection = objection_to(address))
        return reject(event.request, spec::CmStatus::no_resources, *objection);

    std::unique_ptr<Peer> peer;
    try {
        const auto [number, device] = devices_.of(event.request);
        const auto outcome = negotiate(event.private_data, event.read_depths, device->limits());
        if (const auto* refusal = std::get_if<spec::CmStatus>(&outcome))
            return reject(event.request, *refusal, describe(*refusal));
        const auto& terms = std::get<Terms>(outcome);
        const size_t reactor = choose_reactor(terms, *device);
        Supplies::Berth berth = supplies_[reactor]->reserve(number, device, terms.send_slots, terms.entries);

        peer = std::make_unique<Peer>(*this, *supplies_[reactor], terms);
        peer->berth = std::move(berth);
        peer->id = std::move(event.request);
        peer->info = {.id = ++connections_made_,
                      .port = port,
                      .peer = address.to_string(),
                      .local = peer->id.local_address().to_string(),
                      .device = device->name(),
                      .provider = std::string(rdma::to_string(device->provider())),
                      .traffic_class = peer->id.traffic_class(),
                      .poller = reactor ? std::optional(reactor - 1) : std::nullopt,
                      .queue_id = terms.queue_id,
                      .entries = terms.entries,
                      .since = poller_.now()};
        peer->supplies.reactor().post(
            [setup = equip(*peer, device)](Reactor& chosen) { chosen.adopt(setup); });
    } catch (const Error& error) {
        reject(peer ? peer->id : event.request, spec::CmStatus::no_resources, error.what());
        if (peer) peer->queue_pair.reset();
        if (peer) peer->supplies.release(peer->berth, false);
        return;
    }
    peer->id.set_context(static_cast<EventTaker*>(peer.get()));
    ++strangers_[*(peer->stranger_from = address.ip())];
    by_queue_pair_[{peer->berth.device, peer->queue_pair->number()}] = peer.get();
    peers_.emplace(connections_made_, std::move(peer));
}

void Acceptor::adopted(ConnectionNumber connection) {
    Peer& peer = *peers_.at(connection);
    if (peer.ending) return;
    try {
        const spec::CmAccept reply{.controller_receive_entries = peer.terms.entries};
        peer.queue_pair->accept(std::as_bytes(std::span(&reply, 1)), {.initiator = peer.terms.read_depth});
        history_.accepted();
    } catch (const Error& error) {
        close(peer, {EndReason::transport_error, error.what()});
    }
}

void Acceptor::identified(ConnectionNumber connection, const Identification& who) {
    Peer& peer = *peers_.at(connection);
    peer.info.host = who.host;
    peer.info.subsystem = who.subsystem;
    peer.info.controller_id = who.controller_id;
}

void Acceptor::admitted(ConnectionNumber connection) {
    Peer& peer = *peers_.at(connection);
    if (peer.info.subsystem != spec::discovery_nqn) stop_counting_as_stranger(peer);
    history_.admitted(poller_.now(), peer.info);
}

void Acceptor::stop_counting_as_stranger(Peer& peer) {
    const std::optional<std::string> address = std::exchange(peer.stranger_from, std::nullopt);
    if (address && --strangers_[*address] == 0) strangers_.erase(*address);
}

// Closing

void Acceptor::happened(Peer& peer, const rdma::ConnectionEvent& event) {
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        devices_.note_removal(peer.berth.device);
        lose_device(peer.berth.device, {EndReason::device_removed, ""});
    } else if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
        close(peer, {EndReason::host_disconnected, ""});
    } else if (event.ends_connection()) {
        close(peer, {EndReason::transport_error, std::string(rdma::to_string(event.type))});
    }
}

void Acceptor::happened(DeviceNumber device, const rdma::DeviceEvent& event) {
    const char* const name = ibv_event_type_str(event.type);
    if (event.type == IBV_EVENT_DEVICE_FATAL) return lose_device(device, {EndReason::device_removed, ""});
    if (event.type == IBV_EVENT_CQ_ERR || event.type == IBV_EVENT_SRQ_ERR) {
        return lose_device(device, {EndReason::transport_error, name});  // new connections start afresh
    }
    const auto found = event.qp_num ? by_queue_pair_.find({device, *event.qp_num}) : by_queue_pair_.end();
    if (found == by_queue_pair_.end()) return;

    Peer& peer = *found->second;
    switch (event.type) {
    case IBV_EVENT_COMM_EST: peer.id.notify_established(); break;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        close(peer, {EndReason::transport_error, "its queue pair has failed"});
        peer.tell([](Connection& connection) { connection.receives_ended(); });
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR: close(peer, {EndReason::transport_error, name}); break;
    default: break;
    }
}

void Acceptor::close(Peer& peer, const target::Ending& ending) {
    if (std::exchange(peer.ending, true)) return;
    peer.tell([ending](Connection& connection) { connection.close(ending); });
}

void Acceptor::closing(ConnectionNumber connection, const target::Ending& ending) {
    Peer& peer = *peers_.at(connection);
    peer.ending = true;
    history_.ended(poller_.now(), peer.info, ending);
    // A removal that we have not heard of yet shows in the queue pair's not entering the error state.
    const bool alive = peer.queue_pair->disconnect() && devices_.contains(peer.berth.device);
    peer.tell([alive](Connection& served) { served.drain(alive); });
}

void Acceptor::drained(ConnectionNumber connection) {
    Peer& peer = *peers_.at(connection);
    by_queue_pair_.erase({peer.berth.device, peer.queue_pair->number()});
    peer.queue_pair.reset();
    peer.id = {};
    peer.supplies.reactor().post([connection](Reactor& reactor) { reactor.destroyed(connection); });
}

void Acceptor::forgotten(ConnectionNumber connection, bool ring_worn_out) {
    const std::unique_ptr<Peer> peer = std::move(peers_.extract(connection).mapped());
    stop_counting_as_stranger(*peer);
    peer->supplies.release(peer->berth, ring_worn_out);
    if (!devices_.contains(peer->berth.device)) release_if_unused(peer->berth.device);
    if (phase_ == Phase::closing && peers_.empty()) finish_stopping();
}

void Acceptor::lose_device(DeviceNumber device, const target::Ending& ending) {
    if (!devices_.contains(device)) return;
    devices_.forget(device);
    for (const auto& [number, peer] : peers_) {
        if (peer->berth.device != device || !peer->queue_pair) continue;
        close(*peer, ending);
        peer->tell([](Connection& connection) { connection.device_lost(); });
    }
    release_if_unused(device);
}

void Acceptor::release_if_unused(DeviceNumber device) {
    if (std::ranges::any_of(peers_,
                            [device](const auto& entry) { return entry.second->berth.device == device; }))
        return;
    for (const auto& supplies : supplies_) supplies->drop_device(device);
}

// Stopping

void Acceptor::ask_reactors(size_t first, void (Reactor::*ask)(std::function<void()>),
                            std::function<void()> done) {
    const auto left = std::make_shared<size_t>(supplies_.size() - first);
    const auto answered = [left, done = std::move(done)] {
        if (--*left == 0) done();
    };
    for (const auto& supplies : std::span(supplies_).subspan(first)) {
        supplies->reactor().post([&poller = poller_, ask, answered](Reactor& reactor) {
            (reactor.*ask)([&poller, answered] { poller.post(answered); });
        });
    }
}

/// No queue closes before all are quiet, as a host that loses one gives up on the others' commands.
void Acceptor::stop(Duration grace, std::function<void()> closed, std::function<void()> idle) {
    NVMEOFD_ASSERT(phase_ == Phase::serving);
    phase_ = Phase::quiescing;
    closed_ = std::move(closed);
    idle_ = std::move(idle);
    listeners_.set({});
    grace_.start(grace);
    ask_reactors(1, &Reactor::quiesce, [this] { close_everything(); });
}

void Acceptor::close_everything() {
    if (phase_ != Phase::quiescing) return;
    phase_ = Phase::closing;
    grace_.cancel();
    for (const auto& [number, peer] : peers_) close(*peer, {EndReason::stopping, ""});
    if (peers_.empty()) finish_stopping();
}

void Acceptor::finish_stopping() {
    phase_ = Phase::stopped;
    for (const DeviceNumber device : devices_.numbers()) lose_device(device, {});
    std::exchange(closed_, {})();
    ask_reactors(0, &Reactor::when_idle, std::exchange(idle_, {}));
}

}  // namespace nvmeofd::transport
