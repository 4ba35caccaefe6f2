#pragma once

#include "rdma/mlx5_direct/direct_queue_pair.hpp"

namespace nvmeofd::rdma::mlx5 {

/// A completion queue. Compare providers/mlx5/cq.c in rdma-core: get_sw_cqe(), mlx5_parse_cqe() and
/// mlx5_arm_cq().
///
/// The library must never poll or arm it. Nor does the library remove a queue pair's completions from it any
/// more: after destroying one, poll the queue empty before the number is used again.
class CompletionRing final : public CompletionQueue {
public:
    struct Completion {
        const mlx5_cqe64& entry;

        /// The entry's other index is private to libmlx5.
        uint32_t queue_pair() const { return be32toh(entry.sop_drop_qpn) & 0xffffff; }

        [[gnu::always_inline]] FinishedWork take(QueuePair& queue_pair) const {
            auto& direct = static_cast<DirectQueuePair&>(queue_pair);
            const uint8_t kind = entry.op_own & (opcode_bits | scatter_bits);
            if (kind == MLX5_CQE_RESP_SEND << 4) [[likely]] {
                return {direct.take_receive(counter()), IBV_WC_SUCCESS};
            }
            if (kind == MLX5_CQE_REQ << 4) return {direct.sends().take(counter()), IBV_WC_SUCCESS};
            return take_unusual(entry, direct);
        }

        /// Where the queue pair may be destroyed. It counts as flushed, and only a shared receive has its id.
        FinishedWork take_late(SharedReceiveQueue* shared) const;
        uint32_t bytes() const { return be32toh(entry.byte_cnt); }
        uint16_t counter() const { return be16toh(entry.wqe_counter); }
    };

    /// Throws Error.
    CompletionRing(const std::shared_ptr<Device>& device, const CompletionQueueOptions& options);

    template <class Visit>
    [[gnu::always_inline]] int poll(Visit visit) {
        const mlx5_cqe64* entry = next_;
        int count = 0;
        while (is_written(*entry)) {
            order_loads();  // the card writes the entry's last byte last
            visit(Completion{*entry});
            entry = reinterpret_cast<const mlx5_cqe64*>(reinterpret_cast<const std::byte*>(entry) + stride_);
            if (entry == end_) [[unlikely]] {
                entry = first_;
                owner_ ^= MLX5_CQE_OWNER_MASK;
            }
            if (++count == poll_limit) break;
        }
        next_ = entry;
        // Only now may the card write those entries again.
        if (count) publish(records_ + consumer_record, (consumed_ += count) & index_mask);
        return count;
    }

    bool arm() override;

private:
    static constexpr uint8_t opcode_bits = 0xf0;
    static constexpr uint8_t scatter_bits = MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64;
    static constexpr uint32_t index_mask = 0xffffff;
    static constexpr size_t consumer_record = 0;
    static constexpr size_t arm_record = 1;

    /// The card flips the owner bit with each round. An entry that it has never written has an invalid
    /// opcode.
    [[gnu::always_inline]] bool is_written(const mlx5_cqe64& entry) const {
        const uint8_t last_byte = __atomic_load_n(&entry.op_own, __ATOMIC_RELAXED);
        return !((last_byte ^ owner_) & MLX5_CQE_OWNER_MASK) && last_byte < MLX5_CQE_INVALID << 4;
    }

    /// Failures, data in the entry, and receives that came with immediate data or an invalidation.
    static FinishedWork take_unusual(const mlx5_cqe64& entry, DirectQueuePair& queue_pair);

    const mlx5_cqe64* next_;
    const mlx5_cqe64* first_;
    const mlx5_cqe64* end_;
    size_t stride_;  ///< in bytes; 128 with MLX5_CQE_SIZE=128: the first half is then only for scattered data
    uint8_t owner_ = 0;
    uint32_t consumed_ = 0;
    uint32_t* records_;
    std::byte* register_;
    uint32_t number_;
};

}  // namespace nvmeofd::rdma::mlx5
