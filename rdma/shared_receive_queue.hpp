#pragma once

#include "rdma/device.hpp"
#include "rdma/posting.hpp"

namespace nvmeofd::rdma {

/// Receive buffers for many queue pairs, which it must outlive.
class SharedReceiveQueue {
public:
    /// Throws Error.
    SharedReceiveQueue(std::shared_ptr<Device> device, uint32_t entries, uint32_t scatter_entries = 1);
    SharedReceiveQueue(const SharedReceiveQueue&) = delete;
    SharedReceiveQueue& operator=(const SharedReceiveQueue&) = delete;

    ibv_srq* get() const { return queue_.get(); }

    /// Posts a null-terminated chain.
    Posting<ibv_recv_wr> post_receives(ibv_recv_wr& first) {
        ibv_recv_wr* unposted = nullptr;
        const int error = ibv_post_srq_recv(get(), &first, &unposted);
        return {error, unposted};
    }

private:
    std::shared_ptr<Device> device_;
    Handle<ibv_srq, ibv_destroy_srq> queue_;
};

}  // namespace nvmeofd::rdma
