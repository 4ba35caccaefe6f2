#pragma once

#include "rdma/queue_pair.hpp"
#include "rdma/verbs/send_chain.hpp"

namespace nvmeofd::rdma {

/// The provider `verbs`: rdma_cm creates the queue pair and takes it through its states.
class ManagedQueuePair final : public QueuePair {
public:
    ManagedQueuePair(std::shared_ptr<Device> device, ConnectionId& id, const QueuePairOptions& options);
    ~ManagedQueuePair() override;

    void complete_connect(const ConnectionEvent&) override { shorten_receiver_not_ready_wait(); }
    bool disconnect() override;

    SendChain::Batch begin_batch() { return {sends_, get()}; }

private:
    int send_accept(rdma_conn_param& parameters) override;
    int send_request(rdma_conn_param& parameters) override;
    void shorten_receiver_not_ready_wait();

    SendChain sends_;
};

}  // namespace nvmeofd::rdma
