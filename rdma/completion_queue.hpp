#pragma once

#include <mutex>
#include <span>

#include "rdma/device.hpp"

namespace nvmeofd::rdma {

/// Wakes a sleeping thread for armed completion queues, and must outlive them. It never blocks.
class CompletionChannel {
public:
    /// Throws Error.
    explicit CompletionChannel(std::shared_ptr<Device> device);

    ibv_comp_channel* get() const { return channel_.get(); }
    int descriptor() const { return channel_->fd; }

    /// Takes and acknowledges one event, after which its queue is no longer armed. Returns that
    /// queue, for comparing only, or null. The descriptor stays readable without an event while another
    /// thread destroys one of the queues, and for ever on a removed device.
    const ibv_cq* consume_event();

private:
    friend class CompletionQueue;

    /// On a removed device, destroying a queue does not wait for its events to be acknowledged.
    std::mutex destroying_;
    std::shared_ptr<Device> device_;
    Handle<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
};

/// It must outlive its queue pairs.
class CompletionQueue {
public:
    /// `vector` picks an interrupt, modulo the device's number of them. Throws Error.
    CompletionQueue(std::shared_ptr<Device> device, uint32_t entries, CompletionChannel* channel = nullptr,
                    uint32_t vector = 0);
    ~CompletionQueue();

    ibv_cq* get() const { return queue_.get(); }
    uint32_t capacity() const { return static_cast<uint32_t>(queue_->cqe); }

    /// Returns how many it filled in; negative if the queue is broken.
    int poll(std::span<ibv_wc> completions) {
        return ibv_poll_cq(get(), static_cast<int>(completions.size()), completions.data());
    }

    /// Asks for one event on the channel at the next completion. Poll once more afterwards.
    bool arm() { return ibv_req_notify_cq(get(), 0) == 0; }

private:
    std::shared_ptr<Device> device_;
    CompletionChannel* channel_;
    Handle<ibv_cq, ibv_destroy_cq> queue_;
};

}  // namespace nvmeofd::rdma
