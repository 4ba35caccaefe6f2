#include "nvmf/transport/tcp/acceptor.hpp"

#include <algorithm>

#include "nvmf/transport/tcp/tcp_poll_group.hpp"

namespace nvmeofd::transport::tcp {

Acceptor::Acceptor(Poller& poller, target::Target& target, ConnectionTable& table)
    : poller_(poller),
      target_(target),
      table_(table),
      listeners_(poller, target.workers(),
                 [this](Listeners::Arrival arrival) { arrived(std::move(arrival)); }) {}

Acceptor::~Acceptor() = default;

void Acceptor::add(target::PollGroup& poll_group, bool use_io_uring) {
    groups_.push_back(std::make_unique<TcpPollGroup>(poll_group, poller_, *this, use_io_uring));
}

void Acceptor::listen(const std::vector<ListenerSettings>& wanted) {
    if (stopping_) return;
    const std::vector<target::PortId> gone = listeners_.set(wanted);
    for (auto next = peers_.begin(); !gone.empty() && next != peers_.end();) {
        Peer& peer = *(next++)->second;
        if (std::ranges::count(gone, peer.entry.info().port))
            close(peer, {target::CloseCode::listener_removed, ""});
    }
}

/// Anyone can open connections and send nothing. Those may be half of all, and one address may have half of
/// them. When there is no room, the address with the most gives up its oldest, so that strangers cannot keep
/// a host out. Linux opens all I/O connections before it sends any Connect, so a known host's go last.
std::optional<std::string> Acceptor::make_room_for(const Address& address) {
    const auto found = unconnected_.find(address.ip());
    const size_t own = found == unconnected_.end() ? 0 : found->second.size();
    const size_t most = std::max<size_t>(table_.max_connections() / 2, 2);
    if (own >= most / 2) return fmt::format("it has {} that have sent no Connect command", own);
    std::optional<std::string> refusal = table_.refusal_for(address);
    if (refusal && !table_.is_full()) return refusal;
    if (!refusal && unconnected_count_ < most) return std::nullopt;

    const auto rank = [&](const std::string& ip, size_t count) {
        return std::pair(!hosts_.contains(ip), count);
    };
    const auto rank_of = [&](const auto& entry) { return rank(entry.first, entry.second.size()); };
    const auto largest = std::ranges::max_element(unconnected_, {}, [&](const auto& entry) {
        return std::pair(rank_of(entry), ~*entry.second.begin());  // among equals, the one with the oldest
    });
    if (largest == unconnected_.end() || rank_of(*largest) <= rank(address.ip(), own))
        return refusal.value_or(
            fmt::format("{} connections have sent no Connect command", unconnected_count_));
    close(*peers_.at(*largest->second.begin()),
          {target::CloseCode::connect_timeout, "a newer connection needed its place"});
    return std::nullopt;
}

std::unique_ptr<Acceptor::Peer> Acceptor::make_peer(const net::Socket& socket, const Address& address,
                                                    target::PortId port) {
    const Address local = socket.local_address();
    auto peer = std::make_unique<Peer>(
        table_, address,
        ConnectionInfo{.port = port, .local = local.to_string(), .transport = Transport::tcp});
    peer->local_ip = local.ip();
    return peer;
}

void Acceptor::arrived(Listeners::Arrival arrival) {
    if (const auto refusal = make_room_for(arrival.peer)) return table_.rejected(arrival.peer, *refusal);
    std::unique_ptr<Peer> peer = make_peer(arrival.socket, arrival.peer, arrival.listener.port);
    const ConnectionNumber number = peer->entry.info().id;
    const auto done = [this, number, only_discovery = arrival.only_discovery](ConnectionSetup setup) {
        Peer& ready = *peers_.at(number);
        ready.handshake.reset();
        setup.origin.only_discovery = only_discovery;
        try {
            place(ready, setup);
        } catch (const Error& error) {
            closing(number, {target::CloseCode::transport_error, error.what()});
            return forgotten(number);
        }
        ready.entry.accepted();
        hand_to_poller(ready, std::move(setup));
    };
    try {
        peer->handshake = std::make_unique<Handshake>(
            poller_, target_, std::move(arrival.socket), arrival.listener.tls,
            Handshake::Events{done, std::bind_front(&Acceptor::closing, this, number),
                              std::bind_front(&Acceptor::forgotten, this, number)});
    } catch (const Error& error) {
        return table_.rejected(arrival.peer, error.what());
    }
    unconnected_[peer->ip].insert(number);
    ++unconnected_count_;
    peers_.emplace(number, std::move(peer));
}

/// Chooses the poller, and completes the setup's origin. Throws Error.
void Acceptor::place(Peer& peer, ConnectionSetup& setup) {
    target::QueueOrigin& origin = setup.origin;
    const uint8_t digests = setup.framing.digests;
    peer.entry.set_queue(origin.queue_id, origin.entries);
    peer.entry.set_protection(setup.tls != nullptr, digests & pdu::header_digest, digests & pdu::data_digest);
    const ConnectionInfo& info = peer.entry.info();
    peer.group = groups_[info.poller ? *info.poller + 1 : 0].get();
    peer.group->poll_group().memory().ensure_first_region();
    origin.id = info.id;
    origin.port = info.port;
    origin.peer = info.peer;
    origin.local_address = peer.local_ip;
    origin.transport = Transport::tcp;
}

void Acceptor::hand_to_poller(Peer& peer, ConnectionSetup setup) {
    peer.group->post([setup = std::move(setup)](TcpPollGroup& group) mutable { group.adopt(setup); });
}

void Acceptor::stop_counting_as_unconnected(const Peer& peer) {
    const auto found = unconnected_.find(peer.ip);
    if (found == unconnected_.end()) return;
    unconnected_count_ -= found->second.erase(peer.entry.info().id);
    if (found->second.empty()) unconnected_.erase(found);
}

void Acceptor::identified(ConnectionNumber connection, const Identification& who) {
    Peer& peer = *peers_.at(connection);
    peer.entry.identified(who);
    stop_counting_as_unconnected(peer);
}

void Acceptor::admitted(ConnectionNumber connection) {
    admit(*peers_.at(connection), "connected");
}

void Acceptor::admit(Peer& peer, std::string_view verb) {
    peer.entry.admitted(verb);
    if (peer.entry.info().subsystem != spec::discovery_nqn) hosts_[peer.ip].insert(peer.entry.info().id);
}

/// It may destroy `peer`.
void Acceptor::close(Peer& peer, const target::CloseReason& reason) {
    const ConnectionNumber number = peer.entry.info().id;
    stop_counting_as_unconnected(peer);
    const bool was_closing = std::exchange(peer.entry.closing, true);
    if (peer.group)
        return peer.group->post([number, reason](TcpPollGroup& group) { group.close(number, reason); });
    if (!was_closing) closing(number, reason);
    forgotten(number);
}

void Acceptor::closing(ConnectionNumber connection, const target::CloseReason& reason) {
    peers_.at(connection)->entry.ended(reason);
}

void Acceptor::forgotten(ConnectionNumber connection) {
    const Peer& peer = *peers_.at(connection);
    stop_counting_as_unconnected(peer);
    const auto host = hosts_.find(peer.ip);
    if (host != hosts_.end() && host->second.erase(connection) && host->second.empty()) hosts_.erase(host);
    peers_.erase(connection);
}

}  // namespace nvmeofd::transport::tcp
