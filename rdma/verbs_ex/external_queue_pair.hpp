#pragma once

#include "rdma/queue_pair.hpp"

namespace nvmeofd::rdma {

/// The providers `mlx5_dv` and `verbs_ex`, which differ in the creating call alone. rdma_cm knows
/// only the queue pair's number, so every change of state is ours to make.
class ExternalQueuePair final : public QueuePair {
public:
    ExternalQueuePair(std::shared_ptr<Device> device, ConnectionId& id, const QueuePairOptions& options);

    void complete_connect(const ConnectionEvent& reply) override;
    bool disconnect() override;

private:
    Posting<ibv_send_wr> post(ibv_send_wr* first) override;
    int send_accept(rdma_conn_param& parameters) override;
    int send_request(rdma_conn_param& parameters) override;

    ibv_qp* make(ibv_qp_init_attr_ex& attributes) const;
    int enter(ibv_qp_state state);
    int make_ready();
    bool set_remote_ece();
    void set_local_ece();

    Handle<ibv_qp, ibv_destroy_qp> owned_;
    ibv_qp_ex* builder_ = nullptr;
    bool remote_access_;
    ReadDepths depths_;
};

}  // namespace nvmeofd::rdma
