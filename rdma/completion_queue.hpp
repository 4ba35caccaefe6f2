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

struct CompletionQueueOptions {
    uint32_t entries = 0;
    CompletionChannel* channel = nullptr;
    uint32_t vector = 0;  ///< picks an interrupt, modulo the device's number of them
};

/// It must outlive its queue pairs. A provider's class polls it: see providers.hpp.
class CompletionQueue {
public:
    /// For one thread to poll and arm. Uses the device's provider and features. Throws Error.
    static std::unique_ptr<CompletionQueue> create(const std::shared_ptr<Device>& device,
                                                   const CompletionQueueOptions& options);
    CompletionQueue(const CompletionQueue&) = delete;
    CompletionQueue& operator=(const CompletionQueue&) = delete;
    virtual ~CompletionQueue();

    ibv_cq* get() const { return queue_.get(); }
    uint32_t capacity() const { return static_cast<uint32_t>(queue_->cqe); }

    /// Asks for one event on the channel at the next completion. Poll once more afterwards.
    virtual bool arm() { return ibv_req_notify_cq(get(), 0) == 0; }

    /// Whether destroying a queue pair that may still have completions here would race with polling. See
    /// QueuePair::reset().
    virtual bool needs_reset_before_destroy() const { return false; }

protected:
    using Create = decltype(ibv_create_cq);

    CompletionQueue(std::shared_ptr<Device> device, const CompletionQueueOptions& options, Create* create);

    /// How many the channel has consumed for this queue.
    uint32_t events() const { return events_; }

private:
    friend class CompletionChannel;

    std::shared_ptr<Device> device_;
    CompletionChannel* channel_;
    uint32_t events_ = 0;
    Handle<ibv_cq, ibv_destroy_cq> queue_;
};

}  // namespace nvmeofd::rdma
