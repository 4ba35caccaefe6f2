#include "rdma/completion_queue.hpp"

#include <fmt/core.h>

namespace nvmeofd::rdma {

CompletionChannel::CompletionChannel(std::shared_ptr<Device> device)
    : device_(std::move(device)), channel_(ibv_create_comp_channel(device_->context())) {
    if (!channel_) throw_device_error(*device_, "create a completion channel", errno);
    make_non_blocking(descriptor());
}

const ibv_cq* CompletionChannel::consume_event() {
    const std::unique_lock lock(destroying_, std::try_to_lock);
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (!lock || ibv_get_cq_event(get(), &queue, &context)) return nullptr;
    ibv_ack_cq_events(queue, 1);
    return queue;
}

CompletionQueue::CompletionQueue(std::shared_ptr<Device> device, uint32_t entries, CompletionChannel* channel,
                                 uint32_t vector)
    : device_(std::move(device)),
      channel_(channel),
      queue_(ibv_create_cq(device_->context(), static_cast<int>(entries), nullptr,
                           channel ? channel->get() : nullptr,
                           static_cast<int>(vector % device_->limits().completion_vectors))) {
    if (queue_) return;
    const int code = errno;
    throw_device_error(*device_, fmt::format("create a completion queue of {} entries", entries), code);
}

CompletionQueue::~CompletionQueue() {
    if (!channel_) return;
    const std::lock_guard lock(channel_->destroying_);
    queue_.reset();
}

}  // namespace nvmeofd::rdma
