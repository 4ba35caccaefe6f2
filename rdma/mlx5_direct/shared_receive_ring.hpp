#pragma once

#include <utility>
#include <vector>

#include "rdma/shared_receive_queue.hpp"

namespace nvmeofd::rdma::mlx5 {

/// A shared receive queue. Compare providers/mlx5/srq.c in rdma-core: mlx5_post_srq_recv().
///
/// Its receives complete in any order, so the entries form a linked list. The card takes posted entries from
/// the front. Each links to a free one, which is the next to be posted, so one entry always stays free.
///
/// That is the next free entry in the ring. libmlx5 took the one that was freed longest ago until rdma-core
/// 48, whose commit 4827e338 measures a ConnectX-6 Dx a third slower once the list has lost the ring's order.
class SharedReceiveRing final : public SharedReceiveQueue {
public:
    /// Throws Error.
    SharedReceiveRing(const std::shared_ptr<Device>& device, std::shared_ptr<ThreadDomain> domain,
                      uint32_t entries);

    Posting post_receives(ReceiveRequest& first) override;

    /// `index` is from a completion, which may be a failed one.
    [[gnu::always_inline]] WorkId take(uint16_t index) { return std::exchange(ids_[index], free); }

    std::span<const mlx5_wqe_data_seg> scatter_list(uint16_t index) const { return entries_[index].segments; }

private:
    static constexpr WorkId free = 0;

    struct Entry {
        mlx5_wqe_srq_next_seg link;
        std::array<mlx5_wqe_data_seg, 2> segments;
        mlx5_wqe_data_seg end;
    };

    Entry* entries_;
    uint32_t next_ = 0;     ///< the free entry that the list ends with
    uint16_t counter_ = 0;  ///< of the receives ever posted
    uint32_t* record_;
    std::vector<WorkId> ids_;  ///< by entry
};

}  // namespace nvmeofd::rdma::mlx5
