#pragma once

#include "rdma/verbs_ex/external_queue_pair.hpp"

namespace nvmeofd::rdma {

/// The providers `mlx5_dv` and `verbs_ex`, which differ in the creating call alone. They post with
/// ibv_wr_*().
class ExtendedQueuePair final : public ExternalQueuePair {
public:
    /// The device takes all of it or nothing.
    class Batch {
    public:
        explicit Batch(ibv_qp_ex* builder) : builder_(builder) { ibv_wr_start(builder); }

        // Never the list setters: rxe's get the length wrong before rdma-core 64.

        [[gnu::always_inline]] void write(WorkId id, const ibv_sge& local, RemoteBuffer remote) {
            begin(id, 0);
            ibv_wr_rdma_write(builder_, remote.key, remote.address);
            ibv_wr_set_sge(builder_, local.lkey, local.addr, local.length);
        }
        [[gnu::always_inline]] void read(WorkId id, const ibv_sge& local, RemoteBuffer remote) {
            begin(id, 0);
            ibv_wr_rdma_read(builder_, remote.key, remote.address);
            ibv_wr_set_sge(builder_, local.lkey, local.addr, local.length);
        }
        [[gnu::always_inline]] void send(WorkId id, const ibv_sge& message, Invalidate key) {
            begin_send(id, key, 0);
            ibv_wr_set_sge(builder_, message.lkey, message.addr, message.length);
        }
        [[gnu::always_inline]] void send_inline(WorkId id, std::span<const std::byte> message,
                                                Invalidate key) {
            begin_send(id, key, IBV_SEND_INLINE);  // rxe depends on the flag
            ibv_wr_set_inline_data(builder_, const_cast<std::byte*>(message.data()), message.size());
        }

        int post() { return ibv_wr_complete(builder_); }

    private:
        [[gnu::always_inline]] void begin(WorkId id, unsigned flags) {
            builder_->wr_id = id;
            builder_->wr_flags = flags | (id == unsignalled ? 0 : IBV_SEND_SIGNALED);
        }
        [[gnu::always_inline]] void begin_send(WorkId id, Invalidate key, unsigned flags) {
            begin(id, flags);
            key ? ibv_wr_send_inv(builder_, *key) : ibv_wr_send(builder_);
        }

        ibv_qp_ex* const builder_;
    };

    ExtendedQueuePair(std::shared_ptr<Device> device, ConnectionId& id, const QueuePairOptions& options)
        : ExternalQueuePair(std::move(device), id, options), builder_(ibv_qp_to_qp_ex(get())) {
        if (!builder_) throw_device_error(this->device(), "initialise a queue pair", EOPNOTSUPP);
    }

    Batch begin_batch() { return Batch(builder_); }

private:
    ibv_qp_ex* const builder_;
};

static_assert(SendBatch<ExtendedQueuePair::Batch>);

}  // namespace nvmeofd::rdma
