#include "rdma/verbs_ex/external_queue_pair.hpp"

#include <infiniband/mlx5dv.h>

#include <algorithm>

namespace nvmeofd::rdma {

ExternalQueuePair::ExternalQueuePair(std::shared_ptr<Device> device, ConnectionId& id,
                                     const QueuePairOptions& options)
    : QueuePair(std::move(device), id, options), remote_access_(options.remote_access) {
    negotiate(options, [this](ibv_qp_init_attr_ex& attributes) { return make(attributes); });
    owned_.reset(get());
    // Receives cannot be posted in the state RESET.
    if (const int code = enter(IBV_QPS_INIT)) {
        throw_device_error(this->device(), "initialise a queue pair", code);
    }
}

ibv_qp* ExternalQueuePair::make(ibv_qp_init_attr_ex& attributes) const {
    // Each operation must be named: mlx5 sizes its queue entries by them, and rxe leaves the
    // builders of the others null.
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attributes.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE;
    if (device().features().send_with_invalidate) attributes.send_ops_flags |= IBV_QP_EX_WITH_SEND_WITH_INV;

    if (device().provider() == Provider::verbs_ex) return ibv_create_qp_ex(device().context(), &attributes);
    mlx5dv_qp_init_attr direct{};
    return mlx5dv_create_qp(device().context(), &attributes, &direct);
}

int ExternalQueuePair::enter(ibv_qp_state state) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    if (rdma_init_qp_attr(id(), &attributes, &mask)) return errno;

    // rdma_cm proposes the peer's depths, unclamped, and access that a target has no use for. On
    // iWARP, though, the answer to our own READ is a remote write.
    attributes.max_rd_atomic = depths_.initiator;
    attributes.max_dest_rd_atomic = depths_.responder;
    attributes.min_rnr_timer = receiver_not_ready_timer;
    attributes.qp_access_flags = 0;
    if (remote_access_) attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ;
    if (remote_access_ || device().limits().iwarp) attributes.qp_access_flags |= IBV_ACCESS_REMOTE_WRITE;
    return ibv_modify_qp(get(), &attributes, mask);
}

/// Enters INIT again, because only now are the connection's partition and port known.
int ExternalQueuePair::make_ready() {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        if (const int code = enter(state)) return code;
    }
    return 0;
}

// Enhanced connection establishment (ECE) agrees on vendor features, such as selective repeat. A
// connection works without, so its failures are ignored.

bool ExternalQueuePair::set_remote_ece() {
    ibv_ece offer{};
    return rdma_get_remote_ece(id(), &offer) == 0 && offer.vendor_id != 0 && ibv_set_ece(get(), &offer) == 0;
}

void ExternalQueuePair::set_local_ece() {
    ibv_ece offer{};
    if (ibv_query_ece(get(), &offer) == 0 && offer.vendor_id != 0) rdma_set_local_ece(id(), &offer);
}

int ExternalQueuePair::send_accept(rdma_conn_param& parameters) {
    depths_ = {.initiator = parameters.initiator_depth, .responder = parameters.responder_resources};
    const bool enhanced = set_remote_ece();
    if (const int code = make_ready()) return code;
    if (enhanced) set_local_ece();
    return rdma_accept(id(), &parameters) ? errno : 0;
}

int ExternalQueuePair::send_request(rdma_conn_param& parameters) {
    depths_ = {.initiator = parameters.initiator_depth, .responder = parameters.responder_resources};
    set_local_ece();
    return rdma_connect(id(), &parameters) ? errno : 0;
}

void ExternalQueuePair::complete_connect(const ConnectionEvent& reply) {
    if (reply.type == RDMA_CM_EVENT_ESTABLISHED) return;  // iWARP: the driver has done it all
    depths_.initiator = std::min(depths_.initiator, reply.read_depths.initiator);
    depths_.responder = std::min(depths_.responder, reply.read_depths.responder);
    set_remote_ece();
    int code = make_ready();
    if (code == 0 && rdma_establish(id())) code = errno;
    if (code == 0) return;
    enter_error_state();
    throw_device_error(device(), "establish a connection", code);
}

bool ExternalQueuePair::disconnect() {
    const bool flushing = enter_error_state();
    rdma_disconnect(id());  // fails if there is no connection to end
    return flushing;
}

}  // namespace nvmeofd::rdma
