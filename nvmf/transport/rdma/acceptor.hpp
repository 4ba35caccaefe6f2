#pragma once

#include "nvmf/transport/rdma/devices.hpp"
#include "nvmf/transport/rdma/handshake.hpp"
#include "nvmf/transport/rdma/listeners.hpp"
#include "nvmf/transport/rdma/resources.hpp"

namespace nvmeofd::transport {

/// Manages each connection on the listener thread, from its request to its destruction, together with the
/// poller that serves it. See handover.hpp.
class Acceptor final : public GroupOwner {
public:
    using Done = std::function<void()>;

    Acceptor(Poller& poller, Workers& workers, rdma::Provider provider, const rdma::DriverOptions& drivers,
             ConnectionTable& table);
    ~Acceptor() override;

    /// Before any poller runs. The first is for admin queues.
    void add(RdmaPollGroup& group, const ResourceOptions& options);

    Listeners& listeners() { return listeners_; }
    void listen(const std::vector<ListenerSettings>& wanted);
    void stop(Duration grace, Done closed, Done idle);

private:
    struct Peer;

    void adopted(ConnectionNumber connection) override;
    void identified(ConnectionNumber connection, const Identification& who) override;
    void admitted(ConnectionNumber connection) override;
    void closing(ConnectionNumber connection, const target::CloseReason& reason) override;
    void drained(ConnectionNumber connection) override;
    void forgotten(ConnectionNumber connection, bool ring_depleted) override;
    void halted(DeviceNumber device) override;

    void requested(target::PortId port, rdma::ConnectionEvent& event);
    void reject(rdma::ConnectionId& id, spec::CmStatus status, std::string_view why);
    ConnectionSetup create_queue_pair(Peer& peer, const std::shared_ptr<rdma::Device>& device);

    void on_event(Peer& peer, const rdma::ConnectionEvent& event);
    void on_event(DeviceNumber device, const rdma::DeviceEvent& event);
    void close(Peer& peer, const target::CloseReason& reason);
    void lose_device(DeviceNumber device, const target::CloseReason& reason);
    void release_if_unused(DeviceNumber device);

    void close_everything();
    void finish_stopping();

    /// Calls `ask` on each RDMA poll group from `first` on, and `done` here once all have called back.
    void ask_groups(size_t first, void (RdmaPollGroup::*ask)(Done), Done done);

    Poller& poller_;
    ConnectionTable& table_;
    Listeners listeners_;  // first, as its channel has to outlive every id
    Devices devices_;
    std::vector<std::unique_ptr<RdmaResources>> resources_;
    std::map<ConnectionNumber, std::unique_ptr<Peer>> peers_;
    std::map<std::pair<DeviceNumber, uint32_t>, Peer*> by_queue_pair_;

    enum class Phase { serving, quiescing, closing, stopped } phase_ = Phase::serving;
    Timer grace_;
    Done closed_;
    Done idle_;
};

}  // namespace nvmeofd::transport
