#include "nvmf/transport/rdma/acceptor.hpp"

#include <algorithm>

namespace nvmeofd::transport {

using target::CloseCode;

/// The listener's half of a connection. The member order destroys the queue pair before its memory and id.
struct Acceptor::Peer final : CmHandler {
    Peer(Acceptor& acceptor, RdmaResources& resources, const QueueParams& params, const Address& address,
         ConnectionInfo info)
        : acceptor(acceptor),
          resources(resources),
          params(params),
          entry(acceptor.table_, address, std::move(info)) {}

    void take(rdma::ConnectionEvent& event) override { acceptor.on_event(*this, event); }

    /// The poller has the connection from our `adopt` until our `destroyed`, and messages keep their order.
    template <class Method, class... Arguments>
    void tell(Method method, const Arguments&... arguments) {
        resources.group().post([number = entry.info().id, method, arguments...](RdmaPollGroup& group) {
            (group.connection(number).*method)(arguments...);
        });
    }

    Acceptor& acceptor;
    RdmaResources& resources;
    const QueueParams params;
    ConnectionTable::Entry entry;

    RdmaResources::QueueResources reserved;
    rdma::ConnectionId id;
    PinnedMemory own_receives;
    PinnedMemory responses;
    std::unique_ptr<rdma::QueuePair> queue_pair;
};

Acceptor::Acceptor(Poller& poller, Workers& workers, rdma::Provider provider,
                   const rdma::DriverOptions& drivers, ConnectionTable& table)
    : poller_(poller),
      table_(table),
      listeners_(
          poller, workers,
          [this](target::PortId port, rdma::ConnectionEvent& event) { requested(port, event); },
          [this](const rdma::ConnectionId& id) { return devices_.of(id).device; }),
      devices_(poller, provider, drivers,
               [this](DeviceNumber device, const rdma::DeviceEvent& event) { on_event(device, event); }),
      grace_(poller, [this] { close_everything(); }) {}

Acceptor::~Acceptor() = default;

void Acceptor::add(RdmaPollGroup& group, const ResourceOptions& options) {
    group.set_owner(*this);
    resources_.push_back(std::make_unique<RdmaResources>(group, poller_, resources_.size(), options));
}

void Acceptor::listen(const std::vector<ListenerSettings>& wanted) {
    if (phase_ != Phase::serving) return;
    for (const target::PortId gone : listeners_.set(wanted)) {
        for (const auto& [number, peer] : peers_) {
            if (peer->entry.info().port == gone) close(*peer, {CloseCode::listener_removed, ""});
        }
    }
}

// Accepting

void Acceptor::reject(rdma::ConnectionId& id, spec::CmStatus status, std::string_view why) {
    table_.rejected(id.peer_address(), why);
    const spec::CmReject reply{.status = status};
    id.reject(std::as_bytes(std::span(&reply, 1)));
}

ConnectionSetup Acceptor::create_queue_pair(Peer& peer, const std::shared_ptr<rdma::Device>& device) {
    const QueueParams& params = peer.params;
    const int node = peer.resources.numa_node();
    RingSetup ring = peer.reserved.ring;
    if (!ring.shared) {
        ring = {.size = params.entries, .scatter_entries = std::min(device->limits().scatter_entries, 2U)};
        peer.own_receives = PinnedMemory(device, ring.bytes(), node);
        ring.memory = peer.own_receives.memory;
        ring.local_key = peer.own_receives.region.local_key();
    }
    const rdma::Capacities wanted{params.send_slots, params.entries, ring.scatter_entries,
                                  sizeof(spec::Completion)};
    peer.queue_pair = rdma::QueuePair::create(
        device, peer.id, {peer.reserved.completions, ring.shared, peer.reserved.thread_domain, wanted});
    if (peer.queue_pair->capacities().inline_bytes < sizeof(spec::Completion)) {
        peer.responses =
            PinnedMemory(device, (params.entries + params.send_slots) * sizeof(spec::Completion), node);
    }
    const ConnectionInfo& info = peer.entry.info();
    return {.origin = {info.id, info.port, params.queue_id, params.entries, params.largest_entries, info.peer,
                       peer.id.local_address().ip(), Transport::rdma},
            .device = peer.reserved.device,
            .queue_pair = peer.queue_pair.get(),
            .completions = peer.reserved.completions,
            .ring = ring,
            .send_slots = params.send_slots,
            .read_depth = params.read_depth,
            .can_invalidate = device->features().send_with_invalidate,
            .responses = peer.responses.memory,
            .responses_key = peer.responses.region ? peer.responses.region.local_key() : 0};
}

void Acceptor::requested(target::PortId port, rdma::ConnectionEvent& event) {
    const Address address = event.request.peer_address();
    if (const auto refusal = table_.refusal_for(address))
        return reject(event.request, spec::CmStatus::no_resources, *refusal);

    std::unique_ptr<Peer> peer;
    try {
        const auto [number, device] = devices_.of(event.request);
        const auto outcome = negotiate(event.private_data, event.read_depths, device->limits());
        if (const auto* refusal = std::get_if<spec::CmStatus>(&outcome))
            return reject(event.request, *refusal, describe(*refusal));
        const auto& params = std::get<QueueParams>(outcome);
        ConnectionInfo info{.port = port,
                            .local = event.request.local_address().to_string(),
                            .device = device->name(),
                            .provider = std::string(rdma::to_string(device->provider())),
                            .traffic_class = event.request.traffic_class(),
                            .poller = table_.choose_poller(params.queue_id, device->numa_node()),
                            .queue_id = params.queue_id,
                            .entries = params.entries};
        RdmaResources& resources = *resources_[info.poller ? *info.poller + 1 : 0];
        RdmaResources::QueueResources reserved =
            resources.reserve(number, device, params.send_slots, params.entries);

        peer = std::make_unique<Peer>(*this, resources, params, address, std::move(info));
        peer->reserved = std::move(reserved);
        peer->id = std::move(event.request);
        peer->resources.group().post(
            [setup = create_queue_pair(*peer, device)](RdmaPollGroup& chosen) { chosen.adopt(setup); });
    } catch (const Error& error) {
        reject(peer ? peer->id : event.request, spec::CmStatus::no_resources, error.what());
        if (peer) peer->queue_pair.reset();
        if (peer) peer->resources.release(peer->reserved, false);
        return;
    }
    peer->id.set_context(static_cast<CmHandler*>(peer.get()));
    by_queue_pair_[{peer->reserved.device, peer->queue_pair->number()}] = peer.get();
    const ConnectionNumber connection = peer->entry.info().id;
    peers_.emplace(connection, std::move(peer));
}

void Acceptor::adopted(ConnectionNumber connection) {
    Peer& peer = *peers_.at(connection);
    if (peer.entry.closing) return;
    try {
        const spec::CmAccept reply{.controller_receive_entries = peer.params.entries};
        peer.queue_pair->accept(std::as_bytes(std::span(&reply, 1)), {.initiator = peer.params.read_depth});
        peer.entry.accepted();
    } catch (const Error& error) {
        close(peer, {CloseCode::transport_error, error.what()});
    }
}

void Acceptor::identified(ConnectionNumber connection, const Identification& who) {
    peers_.at(connection)->entry.identified(who);
}

void Acceptor::admitted(ConnectionNumber connection) {
    peers_.at(connection)->entry.admitted();
}

// Closing

void Acceptor::on_event(Peer& peer, const rdma::ConnectionEvent& event) {
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        devices_.note_removal(peer.reserved.device);
        lose_device(peer.reserved.device, {CloseCode::device_removed, ""});
    } else if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
        close(peer, {CloseCode::host_disconnected, ""});
    } else if (event.ends_connection()) {
        close(peer, {CloseCode::transport_error, std::string(rdma::to_string(event.type))});
    }
}

void Acceptor::on_event(DeviceNumber device, const rdma::DeviceEvent& event) {
    if (event.port) return listeners_.take(devices_.at(device), event);
    const char* const name = ibv_event_type_str(event.type);
    if (event.type == IBV_EVENT_DEVICE_FATAL) return lose_device(device, {CloseCode::device_removed, ""});
    if (event.type == IBV_EVENT_CQ_ERR || event.type == IBV_EVENT_SRQ_ERR) {
        return lose_device(device, {CloseCode::transport_error, name});  // new connections start afresh
    }
    const auto found = event.qp_num ? by_queue_pair_.find({device, *event.qp_num}) : by_queue_pair_.end();
    if (found == by_queue_pair_.end()) return;

    Peer& peer = *found->second;
    switch (event.type) {
    case IBV_EVENT_COMM_EST: peer.id.notify_established(); break;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        close(peer, {CloseCode::transport_error, "its queue pair has failed"});
        peer.tell(&Connection::receives_ended);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR: close(peer, {CloseCode::transport_error, name}); break;
    default: break;
    }
}

void Acceptor::close(Peer& peer, const target::CloseReason& reason) {
    if (std::exchange(peer.entry.closing, true)) return;
    peer.tell(&Connection::close, reason);
}

void Acceptor::closing(ConnectionNumber connection, const target::CloseReason& reason) {
    Peer& peer = *peers_.at(connection);
    peer.entry.ended(reason);
    // If the device was removed and no event has arrived yet, disconnect() fails.
    const bool alive = peer.queue_pair->disconnect() && devices_.contains(peer.reserved.device);
    peer.tell(&Connection::drain, alive);
}

void Acceptor::drained(ConnectionNumber connection) {
    Peer& peer = *peers_.at(connection);
    by_queue_pair_.erase({peer.reserved.device, peer.queue_pair->number()});
    peer.queue_pair.reset();
    peer.id = {};
    peer.resources.group().post([connection](RdmaPollGroup& group) { group.destroyed(connection); });
}

void Acceptor::forgotten(ConnectionNumber connection, bool ring_depleted) {
    const std::unique_ptr<Peer> peer = std::move(peers_.extract(connection).mapped());
    peer->resources.release(peer->reserved, ring_depleted);
    if (!devices_.contains(peer->reserved.device)) release_if_unused(peer->reserved.device);
    if (phase_ == Phase::closing && peers_.empty()) finish_stopping();
}

void Acceptor::halted(DeviceNumber device) {
    lose_device(device, {CloseCode::device_removed, ""});
}

void Acceptor::lose_device(DeviceNumber device, const target::CloseReason& reason) {
    if (!devices_.contains(device)) return;
    devices_.forget(device);
    for (const auto& [number, peer] : peers_) {
        if (peer->reserved.device != device || !peer->queue_pair) continue;
        close(*peer, reason);
        peer->tell(&Connection::device_lost);
    }
    release_if_unused(device);
}

void Acceptor::release_if_unused(DeviceNumber device) {
    const auto uses_it = [device](const auto& entry) { return entry.second->reserved.device == device; };
    if (std::ranges::any_of(peers_, uses_it)) return;
    for (const auto& resources : resources_) resources->drop_device(device);
}

// Stopping

void Acceptor::ask_groups(size_t first, void (RdmaPollGroup::*ask)(Done), Done done) {
    const auto left = std::make_shared<size_t>(resources_.size() - first);
    const auto answered = [left, done = std::move(done)] {
        if (--*left == 0) done();
    };
    for (const auto& resources : std::span(resources_).subspan(first)) {
        resources->group().post([&poller = poller_, ask, answered](RdmaPollGroup& group) {
            (group.*ask)([&poller, answered] { poller.post(answered); });
        });
    }
}

/// No queue closes until all are idle, because a host that loses one queue aborts the commands on the others.
void Acceptor::stop(Duration grace, Done closed, Done idle) {
    NVMEOFD_ASSERT(phase_ == Phase::serving);
    phase_ = Phase::quiescing;
    closed_ = std::move(closed);
    idle_ = std::move(idle);
    listeners_.set({});
    grace_.start(grace);
    ask_groups(1, &RdmaPollGroup::quiesce, [this] { close_everything(); });
}

void Acceptor::close_everything() {
    if (phase_ != Phase::quiescing) return;
    phase_ = Phase::closing;
    grace_.cancel();
    for (const auto& [number, peer] : peers_) close(*peer, {CloseCode::stopping, ""});
    if (peers_.empty()) finish_stopping();
}

void Acceptor::finish_stopping() {
    phase_ = Phase::stopped;
    for (const DeviceNumber device : devices_.numbers()) lose_device(device, {});
    std::exchange(closed_, {})();
    ask_groups(0, &RdmaPollGroup::when_idle, std::exchange(idle_, {}));
}

}  // namespace nvmeofd::transport
