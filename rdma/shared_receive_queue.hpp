#pragma once

#include "rdma/receive_request.hpp"
#include "rdma/thread_domain.hpp"

namespace nvmeofd::rdma {

/// Receives of two pieces each for many queue pairs, which it must outlive. This class posts them through the
/// library.
class SharedReceiveQueue : public ReceiveQueue {
public:
    /// Uses the device's provider. `domain` may be null, but for mlx5_direct. Throws Error.
    static std::unique_ptr<SharedReceiveQueue> create(std::shared_ptr<Device> device,
                                                      std::shared_ptr<ThreadDomain> domain, uint32_t entries);

    SharedReceiveQueue(std::shared_ptr<Device> device, std::shared_ptr<ThreadDomain> domain,
                       uint32_t entries);
    SharedReceiveQueue(const SharedReceiveQueue&) = delete;
    SharedReceiveQueue& operator=(const SharedReceiveQueue&) = delete;

    ibv_srq* get() const { return queue_.get(); }

    Posting post_receives(ReceiveRequest& first) override;

private:
    std::shared_ptr<Device> device_;
    std::shared_ptr<ThreadDomain> domain_;
    Handle<ibv_srq, ibv_destroy_srq> queue_;
};

}  // namespace nvmeofd::rdma
