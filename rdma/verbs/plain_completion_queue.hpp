#pragma once

#include <algorithm>

#include "rdma/queue_pair.hpp"

namespace nvmeofd::rdma {

/// Polled with ibv_poll_cq(), which every driver has.
class PlainCompletionQueue final : public CompletionQueue {
public:
    struct Completion {
        const ibv_wc& entry;

        uint32_t queue_pair() const { return entry.qp_num; }
        FinishedWork take() const { return {entry.wr_id, entry.status}; }
        uint32_t bytes() const { return entry.byte_len; }
    };

    /// Throws Error.
    PlainCompletionQueue(const std::shared_ptr<Device>& device, const CompletionQueueOptions& options)
        : CompletionQueue(device, options, ibv_create_cq) {}

    /// Returns how many it filled in; negative if the queue is broken.
    int poll_into(std::span<ibv_wc> entries) {
        return ibv_poll_cq(get(), static_cast<int>(entries.size()), entries.data());
    }

    template <class Visit>
    [[gnu::always_inline]] int poll(Visit visit) {
        std::array<ibv_wc, poll_limit> entries;
        const int count = poll_into(entries);
        for (const ibv_wc& entry : std::span(entries).first(std::max(count, 0))) visit(Completion{entry});
        return count;
    }
};

}  // namespace nvmeofd::rdma
