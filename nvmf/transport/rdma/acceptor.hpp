#pragma once

#include <set>

#include "nvmf/transport/devices.hpp"
#include "nvmf/transport/handshake.hpp"
#include "nvmf/transport/history.hpp"
#include "nvmf/transport/listeners.hpp"
#include "nvmf/transport/supplies.hpp"

namespace nvmeofd::transport {

/// The listener thread's work: it takes each connection from its request to its destruction, in step
/// with the poller that serves it. See handover.hpp.
class Acceptor final : public ReactorOwner {
public:
    Acceptor(Poller& poller, rdma::Provider provider, size_t max_connections);
    ~Acceptor() override;

    /// Before any poller runs. The first is for admin queues.
    void add(Reactor& reactor, const SuppliesOptions& options);

    Listeners& listeners() { return listeners_; }
    void listen(const std::vector<ListenerSettings>& wanted);
    Report report() const;
    void stop(Duration grace, std::function<void()> closed, std::function<void()> idle);

private:
    struct Peer;

    void adopted(ConnectionNumber connection) override;
    void identified(ConnectionNumber connection, const Identification& who) override;
    void admitted(ConnectionNumber connection) override;
    void closing(ConnectionNumber connection, const target::Ending& ending) override;
    void drained(ConnectionNumber connection) override;
    void forgotten(ConnectionNumber connection, bool ring_worn_out) override;
    void grow_pool(size_t reactor, size_t bytes) override { supplies_[reactor]->grow(bytes); }
    void shrink_pool(size_t reactor, size_t regions) override { supplies_[reactor]->shrink(regions); }

    void requested(target::PortId port, rdma::ConnectionEvent& event);
    void reject(rdma::ConnectionId& id, spec::CmStatus status, std::string_view why);
    std::optional<std::string> objection_to(const rdma::Address& peer) const;
    size_t choose_reactor(const Terms& terms, const rdma::Device& device) const;
    ConnectionSetup equip(Peer& peer, const std::shared_ptr<rdma::Device>& device);
    void stop_counting_as_stranger(Peer& peer);

    void happened(Peer& peer, const rdma::ConnectionEvent& event);
    void happened(DeviceNumber device, const rdma::DeviceEvent& event);
    void close(Peer& peer, const target::Ending& ending);
    void lose_device(DeviceNumber device, const target::Ending& ending);
    void release_if_unused(DeviceNumber device);

    void close_everything();
    void finish_stopping();

    /// Calls `done` here once every reactor from `first` on has called what `ask` hands it.
    void ask_reactors(size_t first, void (Reactor::*ask)(std::function<void()>), std::function<void()> done);

    Poller& poller_;
    const size_t max_connections_;
    Listeners listeners_;  // first, as its channel has to outlive every id
    Devices devices_;
    std::vector<std::unique_ptr<Supplies>> supplies_;
    std::map<ConnectionNumber, std::unique_ptr<Peer>> peers_;
    std::map<std::pair<DeviceNumber, uint32_t>, Peer*> by_queue_pair_;
    std::map<std::string, size_t> strangers_;  ///< by address: connections that no subsystem has admitted
    ConnectionNumber connections_made_ = 0;
    History history_;

    enum class Phase { serving, quiescing, closing, stopped } phase_ = Phase::serving;
    Timer grace_;
    std::function<void()> closed_;
    std::function<void()> idle_;
};

}  // namespace nvmeofd::transport
