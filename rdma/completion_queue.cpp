#include "rdma/completion_queue.hpp"

#include <fmt/format.h>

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
    ++static_cast<CompletionQueue*>(context)->events_;
    ibv_ack_cq_events(queue, 1);
    return queue;
}

CompletionQueue::CompletionQueue(std::shared_ptr<Device> device, const CompletionQueueOptions& options,
                                 Create* create)
    : device_(std::move(device)),
      channel_(options.channel),
      queue_(create(device_->context(), static_cast<int>(options.entries), this,
                    channel_ ? channel_->get() : nullptr,
                    static_cast<int>(options.vector % device_->limits().completion_vectors))) {
    if (queue_) return;
    const int code = errno;
    throw_device_error(*device_, fmt::format("create a completion queue of {} entries", options.entries),
                       code);
}

CompletionQueue::~CompletionQueue() {
    if (!channel_) return;
    const std::lock_guard lock(channel_->destroying_);
    queue_.reset();
}

}  // namespace nvmeofd::rdma
