#pragma once

#include "rdma/mlx5_direct/receive_ring.hpp"
#include "rdma/mlx5_direct/send_ring.hpp"
#include "rdma/mlx5_direct/shared_receive_ring.hpp"
#include "rdma/verbs_ex/external_queue_pair.hpp"

namespace nvmeofd::rdma::mlx5 {

/// The provider `mlx5_direct`. libmlx5 creates, connects and destroys the queue pair, and we write its rings.
/// The library must never post to them, as its own counters stand still.
class DirectQueuePair final : public ExternalQueuePair {
public:
    /// It needs a thread domain: other registers are shared between threads, under a lock that the library
    /// does not expose.
    DirectQueuePair(std::shared_ptr<Device> device, ConnectionId& id, const QueuePairOptions& options);

    SendRing::Batch begin_batch() { return SendRing::Batch(sends_); }
    Posting post_receives(ReceiveRequest& first) override { return own_receives_.post(first); }

    // For completions. `counter` is their wqe_counter.

    SendRing& sends() { return sends_; }
    [[gnu::always_inline]] WorkId take_receive(uint16_t counter) {
        return shared_receives_ ? shared_receives_->take(counter) : own_receives_.take();
    }
    std::span<const mlx5_wqe_data_seg> scatter_list_of_receive(uint16_t counter) const {
        return shared_receives_ ? shared_receives_->scatter_list(counter) : own_receives_.scatter_list();
    }

private:
    mlx5dv_qp take_over_rings() const;

    const mlx5dv_qp rings_;
    SharedReceiveRing* const shared_receives_;
    SendRing sends_;
    ReceiveRing own_receives_;
};

}  // namespace nvmeofd::rdma::mlx5
