#pragma once

#include <vector>

#include "rdma/mlx5_direct/barriers.hpp"
#include "rdma/receive_request.hpp"

namespace nvmeofd::rdma::mlx5 {

/// A queue pair's own receive queue, which the card uses in order. Compare providers/mlx5/qp.c in rdma-core:
/// mlx5_post_recv().
class ReceiveRing {
public:
    using Entry = std::array<mlx5_wqe_data_seg, 2>;

    explicit ReceiveRing(const mlx5dv_qp& rings)
        : entries_(static_cast<Entry*>(rings.rq.buf)),
          mask_(rings.rq.wqe_cnt - 1),
          record_(rings.dbrec + MLX5_RCV_DBR),
          ids_(rings.rq.wqe_cnt) {}

    /// Receives need no doorbell: the card reads the record when a message comes.
    Posting post(ReceiveRequest& first) {
        ibv_recv_wr* request = &first.header;
        for (; request && posted_ - taken_ < ids_.size(); request = request->next) {
            const uint32_t slot = posted_++ & mask_;
            entries_[slot] = ReceiveRequest::of(request)->segments;
            ids_[slot] = request->wr_id;
        }
        publish(record_, posted_ & 0xffff);
        return {request ? ENOMEM : 0, request};
    }

    /// Both are for the oldest receive, which a completion has just reported.
    std::span<const mlx5_wqe_data_seg> scatter_list() const { return entries_[taken_ & mask_]; }
    WorkId take() { return ids_[taken_++ & mask_]; }

private:
    Entry* const entries_;
    const uint32_t mask_;
    uint32_t posted_ = 0;
    uint32_t taken_ = 0;
    uint32_t* const record_;
    std::vector<WorkId> ids_;
};

}  // namespace nvmeofd::rdma::mlx5
