#pragma once

#include "rdma/queue_pair.hpp"

namespace nvmeofd::rdma {

/// A queue pair of which rdma_cm knows only the number, so every change of state is ours to make. All
/// providers but `verbs` derive from it.
class ExternalQueuePair : public QueuePair {
public:
    void complete_connect(const ConnectionEvent& reply) override;
    bool disconnect() override;

protected:
    ExternalQueuePair(std::shared_ptr<Device> device, ConnectionId& id, const QueuePairOptions& options);

private:
    int send_accept(rdma_conn_param& parameters) override;
    int send_request(rdma_conn_param& parameters) override;

    ibv_qp* make(ibv_qp_init_attr_ex& attributes) const;
    int enter(ibv_qp_state state);
    int make_ready();
    bool set_remote_ece();
    void set_local_ece();

    Handle<ibv_qp, ibv_destroy_qp> owned_;
    bool remote_access_;
    ReadDepths depths_;
};

}  // namespace nvmeofd::rdma
