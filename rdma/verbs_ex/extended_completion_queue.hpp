#pragma once

#include "rdma/queue_pair.hpp"

namespace nvmeofd::rdma {

/// A single-threaded queue that is polled with ibv_start_poll(). The library takes no lock, and decodes only
/// the fields that are asked for.
class ExtendedCompletionQueue final : public CompletionQueue {
public:
    struct Completion {
        ibv_cq_ex* queue;

        uint32_t queue_pair() const { return ibv_wc_read_qp_num(queue); }
        FinishedWork take() const { return {queue->wr_id, queue->status}; }
        uint32_t bytes() const { return ibv_wc_read_byte_len(queue); }
    };

    /// Throws Error, with the code EOPNOTSUPP if the library has no such queues.
    ExtendedCompletionQueue(const std::shared_ptr<Device>& device, const CompletionQueueOptions& options)
        : CompletionQueue(device, options, create_extended) {}

    template <class Visit>
    [[gnu::always_inline]] int poll(Visit visit) {
        auto* const queue = reinterpret_cast<ibv_cq_ex*>(get());
        ibv_poll_cq_attr attributes{};
        int error = ibv_start_poll(queue, &attributes);
        if (error) return error == ENOENT ? 0 : -1;
        int count = 0;
        do {
            visit(Completion{queue});
        } while (++count < poll_limit && !(error = ibv_next_poll(queue)));
        ibv_end_poll(queue);
        return !error || error == ENOENT ? count : -1;
    }

    bool needs_reset_before_destroy() const override { return true; }

private:
    static ibv_cq* create_extended(ibv_context* context, int entries, void* owner, ibv_comp_channel* channel,
                                   int vector) {
        ibv_cq_init_attr_ex attributes{.cqe = static_cast<uint32_t>(entries),
                                       .cq_context = owner,
                                       .channel = channel,
                                       .comp_vector = static_cast<uint32_t>(vector),
                                       .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM,
                                       .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                       .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
        return ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attributes));
    }
};

}  // namespace nvmeofd::rdma
