#include "rdma/shared_receive_queue.hpp"

#include <fmt/core.h>

namespace nvmeofd::rdma {

SharedReceiveQueue::SharedReceiveQueue(std::shared_ptr<Device> device, uint32_t entries,
                                       uint32_t scatter_entries)
    : device_(std::move(device)) {
    ibv_srq_init_attr attributes{.attr = {.max_wr = entries, .max_sge = scatter_entries}};
    queue_.reset(ibv_create_srq(device_->protection_domain(), &attributes));
    if (queue_) return;
    const int code = errno;
    throw_device_error(*device_, fmt::format("create a shared receive queue of {} entries", entries), code);
}

}  // namespace nvmeofd::rdma
