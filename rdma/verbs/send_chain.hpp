#pragma once

#include <deque>
#include <utility>

#include "rdma/work.hpp"

namespace nvmeofd::rdma {

/// The work requests that a queue pair hands to ibv_post_send(). They stay chained between batches, so a
/// batch stores only the fields that differ. The chain grows to the length of the largest batch.
class SendChain {
    struct Request {
        ibv_sge data;
        ibv_send_wr header;
    };

public:
    class Batch {
    public:
        Batch(SendChain& chain, ibv_qp* queue_pair) : chain_(chain), queue_pair_(queue_pair) {}

        [[gnu::always_inline]] void write(WorkId id, const ibv_sge& local, RemoteBuffer remote) {
            add(IBV_WR_RDMA_WRITE, id, local, 0).wr.rdma = {remote.address, remote.key};
        }
        [[gnu::always_inline]] void read(WorkId id, const ibv_sge& local, RemoteBuffer remote) {
            add(IBV_WR_RDMA_READ, id, local, 0).wr.rdma = {remote.address, remote.key};
        }
        [[gnu::always_inline]] void send(WorkId id, const ibv_sge& message, Invalidate key) {
            add_send(id, message, key, 0);
        }
        [[gnu::always_inline]] void send_inline(WorkId id, std::span<const std::byte> message,
                                                Invalidate key) {
            add_send(id,
                     {reinterpret_cast<uintptr_t>(message.data()), static_cast<uint32_t>(message.size()), 0},
                     key, IBV_SEND_INLINE);
        }

        [[gnu::always_inline]] int post() {
            ibv_send_wr* const unused = std::exchange(last_->next, nullptr);
            ibv_send_wr* unposted;
            const int error = ibv_post_send(queue_pair_, chain_.head_.next, &unposted);
            last_->next = unused;
            return error;
        }

    private:
        [[gnu::always_inline]] ibv_send_wr& add(ibv_wr_opcode opcode, WorkId id, const ibv_sge& local,
                                                unsigned flags) {
            if (!last_->next) [[unlikely]] {
                chain_.grow(*last_);
            }
            ibv_send_wr& request = *(last_ = last_->next);
            request.wr_id = id;
            request.opcode = opcode;
            request.send_flags = flags | (id == unsignalled ? 0 : IBV_SEND_SIGNALED);
            *request.sg_list = local;
            return request;
        }

        [[gnu::always_inline]] void add_send(WorkId id, const ibv_sge& message, Invalidate key,
                                             unsigned flags) {
            add(key ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND, id, message, flags).invalidate_rkey =
                key.value_or(0);
        }

        SendChain& chain_;
        ibv_qp* queue_pair_;
        ibv_send_wr* last_ = &chain_.head_;
    };

private:
    [[gnu::noinline]] void grow(ibv_send_wr& last) {
        Request& added = requests_.emplace_back();
        added.header = {.sg_list = &added.data, .num_sge = 1};
        last.next = &added.header;
    }

    ibv_send_wr head_{};  ///< never posted
    std::deque<Request> requests_;
};

static_assert(SendBatch<SendChain::Batch>);

}  // namespace nvmeofd::rdma
