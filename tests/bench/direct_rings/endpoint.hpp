#pragma once

#include "rdma/providers.hpp"

namespace nvmeofd::rdma {

/// Two queue pairs on the soft ConnectX, ready to send, with one thread domain and one completion queue.
/// With mlx5_dv, everything goes through libmlx5's oldest calls: ibv_post_send(), ibv_poll_cq() and so on.
struct Endpoint {
    static constexpr uint32_t sends = 12;
    static constexpr uint32_t receives = 7;
    static constexpr uint32_t completions = 63;

    Endpoint(Provider provider, bool shared) {
        id.bind(Address::parse("127.0.0.1"));
        device = std::make_shared<Device>(id, provider);
        channel = std::make_unique<CompletionChannel>(device);
        const auto domain = ThreadDomain::create(device);
        const CompletionQueueOptions options{completions, channel.get()};
        completion_queue = direct() ? CompletionQueue::create(device, options)
                                    : std::make_unique<PlainCompletionQueue>(device, options);
        if (shared) shared_receives = SharedReceiveQueue::create(device, domain, receives);
        for (auto& pair : queue_pairs) {
            pair = QueuePair::create(device, id,
                                     {completion_queue.get(),
                                      shared_receives.get(),
                                      domain,
                                      {sends, receives, 2, mlx5::SendRing::most_inline_bytes}});
            for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
                ibv_qp_attr attributes{.qp_state = state};
                int mask = 0;
                rdma_init_qp_attr(id.get(), &attributes, &mask);
                NVMEOFD_ASSERT(ibv_modify_qp(pair->get(), &attributes, mask) == 0);
            }
        }
    }

    /// `add` gets the batch.
    int post(size_t index, auto add) {
        const auto fill_and_post = [&](auto batch) { return add(batch), batch.post(); };
        if (direct())
            return fill_and_post(static_cast<mlx5::DirectQueuePair&>(*queue_pairs[index]).begin_batch());
        return fill_and_post(SendChain::Batch(chain, queue_pairs[index]->get()));
    }

    bool direct() const { return device->provider() == Provider::mlx5_direct; }

    EventChannel events;
    ConnectionId id{events};
    SendChain chain;
    std::shared_ptr<Device> device;
    std::unique_ptr<CompletionChannel> channel;
    std::unique_ptr<CompletionQueue> completion_queue;
    std::unique_ptr<SharedReceiveQueue> shared_receives;
    std::array<std::unique_ptr<QueuePair>, 2> queue_pairs;
};

}  // namespace nvmeofd::rdma
