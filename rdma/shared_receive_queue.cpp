#include "rdma/shared_receive_queue.hpp"

#include <fmt/format.h>

namespace nvmeofd::rdma {

SharedReceiveQueue::SharedReceiveQueue(std::shared_ptr<Device> device, std::shared_ptr<ThreadDomain> domain,
                                       uint32_t entries)
    : device_(std::move(device)), domain_(std::move(domain)) {
    ibv_srq_init_attr attributes{.attr = {.max_wr = entries, .max_sge = 2}};
    queue_.reset(
        ibv_create_srq(domain_ ? domain_->protection_domain() : device_->protection_domain(), &attributes));
    if (queue_) return;
    const int code = errno;
    throw_device_error(*device_, fmt::format("create a shared receive queue of {} entries", entries), code);
}

Posting SharedReceiveQueue::post_receives(ReceiveRequest& first) {
    ibv_recv_wr* unposted = nullptr;
    const int error = ibv_post_srq_recv(get(), &first.header, &unposted);
    return {error, unposted};
}

}  // namespace nvmeofd::rdma
