#pragma once

#include <array>
#include <utility>
#include <vector>

#include "rdma/mlx5_direct/barriers.hpp"
#include "rdma/mlx5_direct/data_segment.hpp"
#include "rdma/work.hpp"

namespace nvmeofd::rdma::mlx5 {

/// A queue pair's send queue. Compare providers/mlx5/qp.c in rdma-core: _mlx5_post_send() and post_send_db().
///
/// Every request takes one block of 64 bytes, so none wraps at the end of the ring. The ring does not check
/// for overflow or for the queue pair's state.
class SendRing {
    struct alignas(MLX5_SEND_WQE_BB) Entry {
        // The control segment. Its first eight bytes are also the doorbell.
        uint32_t index_and_opcode;
        uint32_t number_and_size;
        uint32_t flags;
        uint32_t key_to_invalidate;

        union {
            struct {
                mlx5_wqe_raddr_seg remote;
                mlx5_wqe_data_seg local;
            } rdma;
            mlx5_wqe_data_seg message;
            struct {
                uint32_t length;
                std::array<std::byte, 44> bytes;
            } inline_message;
        };
    };
    static_assert(sizeof(Entry) == MLX5_SEND_WQE_BB);

public:
    static constexpr uint32_t most_inline_bytes = sizeof Entry::inline_message.bytes;

    class Batch {
    public:
        explicit Batch(SendRing& ring)
            : ring_(ring),
              entries_(ring.entries_),
              mask_(ring.mask_),
              number_(ring.number_),
              counter_(ring.counter_) {}

        [[gnu::always_inline]] void write(WorkId id, const ibv_sge& local, RemoteBuffer remote) {
            add_rdma(MLX5_OPCODE_RDMA_WRITE, id, local, remote);
        }
        [[gnu::always_inline]] void read(WorkId id, const ibv_sge& local, RemoteBuffer remote) {
            add_rdma(MLX5_OPCODE_RDMA_READ, id, local, remote);
        }
        [[gnu::always_inline]] void send(WorkId id, const ibv_sge& message, Invalidate key) {
            Entry& entry = add_send(id, key, message.length ? 2 : 1);
            if (message.length) entry.message = data_segment(message);
        }
        [[gnu::always_inline]] void send_inline(WorkId id, std::span<const std::byte> message,
                                                Invalidate key) {
            const auto length = static_cast<uint32_t>(message.size());
            Entry& entry = add_send(id, key, length ? 1 + (sizeof length + length + 15) / 16 : 1);
            if (!length) return;
            entry.inline_message.length = htobe32(length | MLX5_INLINE_SEG);
            std::memcpy(entry.inline_message.bytes.data(), message.data(), length);
        }

        [[gnu::always_inline]] int post() {
            ring_.ring_doorbell(counter_);
            return 0;
        }

    private:
        /// `size` is in units of 16 bytes. The entry holds the counter, not its place in the ring.
        [[gnu::always_inline]] Entry& add(uint8_t opcode, WorkId id, uint32_t size,
                                          uint32_t key_to_invalidate) {
            const uint32_t slot = counter_ & mask_;
            Entry& entry = entries_[slot];
            entry.index_and_opcode = htobe32(uint32_t{counter_++} << 8 | opcode);
            entry.number_and_size = number_ | htobe32(size);
            entry.flags = id == unsignalled ? 0 : htobe32(MLX5_WQE_CTRL_CQ_UPDATE);
            entry.key_to_invalidate = htobe32(key_to_invalidate);
            if (id != unsignalled) ring_.ids_[slot] = id;
            return entry;
        }

        [[gnu::always_inline]] void add_rdma(uint8_t opcode, WorkId id, const ibv_sge& local,
                                             RemoteBuffer remote) {
            Entry& entry = add(opcode, id, local.length ? 3 : 2, 0);
            entry.rdma.remote = {htobe64(remote.address), htobe32(remote.key), 0};
            if (local.length) entry.rdma.local = data_segment(local);
        }

        [[gnu::always_inline]] Entry& add_send(WorkId id, Invalidate key, uint32_t size) {
            return key ? add(MLX5_OPCODE_SEND_INVAL, id, size, *key) : add(MLX5_OPCODE_SEND, id, size, 0);
        }

        // Copies of the ring's, which the compiler would load again after each store to an entry.
        SendRing& ring_;
        Entry* const entries_;
        const uint32_t mask_;
        const uint32_t number_;
        uint16_t counter_;
    };

    /// `doorbell_offset` is shared by the queue pairs that share the register.
    SendRing(const mlx5dv_qp& rings, uint32_t number, uint32_t& doorbell_offset);

    /// `counter` is from a completion. An unsignalled request has one only if it fails.
    WorkId take(uint16_t counter) { return std::exchange(ids_[counter & mask_], unsignalled); }

    /// Where the READ with that counter puts its data.
    std::span<const mlx5_wqe_data_seg> scatter_list(uint16_t counter) const {
        return {&entries_[counter & mask_].rdma.local, 1};
    }

private:
    [[gnu::always_inline]] void ring_doorbell(uint16_t counter) {
        const Entry& last = entries_[(counter - 1U) & mask_];
        const bool alone = uint16_t(counter - std::exchange(counter_, counter)) == 1;
        std::byte* const half = register_ + doorbell_offset_;
        doorbell_offset_ ^= half_bytes_;

        publish(record_, counter);
        flush_stores();
        if (alone && blue_flame_) {
            copy_to_register(half, last);
        } else {
            uint64_t doorbell;
            std::memcpy(&doorbell, &last, sizeof doorbell);
            write_register(half, doorbell);
        }
        flush_stores();
    }

    static void copy_to_register(std::byte* half, const Entry& entry);

    Entry* const entries_;
    const uint32_t mask_;
    const uint32_t number_;  ///< as it stands in an entry
    uint16_t counter_ = 0;   ///< of the blocks ever posted
    const bool blue_flame_;
    const uint32_t half_bytes_;
    uint32_t* const record_;
    std::byte* const register_;
    uint32_t& doorbell_offset_;
    std::vector<WorkId> ids_;  ///< by slot; `unsignalled` but for signalled requests that are outstanding
};

static_assert(SendBatch<SendRing::Batch>);

}  // namespace nvmeofd::rdma::mlx5
