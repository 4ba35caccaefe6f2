#include "rdma/verbs/managed_queue_pair.hpp"

namespace nvmeofd::rdma {

ManagedQueuePair::ManagedQueuePair(std::shared_ptr<Device> device, ConnectionId& id,
                                   const QueuePairOptions& options)
    : QueuePair(std::move(device), id, options) {
    negotiate(options, [&](ibv_qp_init_attr_ex& attributes) {
        return rdma_create_qp_ex(id.get(), &attributes) ? nullptr : id.get()->qp;
    });
}

ManagedQueuePair::~ManagedQueuePair() {
    rdma_destroy_qp(id());
}

int ManagedQueuePair::send_accept(rdma_conn_param& parameters) {
    if (rdma_accept(id(), &parameters)) return errno;
    shorten_receiver_not_ready_wait();
    return 0;
}

int ManagedQueuePair::send_request(rdma_conn_param& parameters) {
    return rdma_connect(id(), &parameters) ? errno : 0;
}

/// Failure is ignored: the connection has either ended already or is only slower under overload.
void ManagedQueuePair::shorten_receiver_not_ready_wait() {
    if (device().limits().iwarp) return;
    ibv_qp_attr attributes{.min_rnr_timer = receiver_not_ready_timer};
    ibv_modify_qp(get(), &attributes, IBV_QP_MIN_RNR_TIMER);
}

bool ManagedQueuePair::disconnect() {
    // On iWARP, rdma_disconnect only starts a graceful close, which a silent peer never finishes.
    if (rdma_disconnect(id()) || device().limits().iwarp) return enter_error_state();
    return true;
}

}  // namespace nvmeofd::rdma
