#include "nvmf/transport/rdma/connection_path.hpp"
#include "nvmf/transport/rdma/work_id.hpp"
#include "rdma/providers.hpp"

// From a completion to its connection. The provider is a template parameter, so a completion is read where
// the provider has it.
namespace nvmeofd::transport {

/// A queue pair is known here from before its first completion until after its last.
[[gnu::always_inline]] inline Connection& DevicePoller::find(uint32_t queue_pair_number) {
    Connection*& recent = recent_[queue_pair_number % recent_.size()];
    if (!recent || recent->queue_pair_number() != queue_pair_number) [[unlikely]] {
        recent = connections_.at(queue_pair_number);
    }
    return *recent;
}

template <class CompletionQueue>
int DevicePoller::reap_with(DevicePoller& self, rdma::CompletionQueue& queue) {
    using Completion = typename CompletionQueue::Completion;
    uint32_t number = UINT32_MAX;  // queue pair numbers have 24 bits
    Connection* latest = nullptr;
    const auto connection_of = [&](const Completion& completion) __attribute__((always_inline)) {
        if (const uint32_t its_number = completion.queue_pair(); its_number != number)
            latest = &self.find(number = its_number);
        return latest;
    };

    // The library tells the queue pair only through another call, so a command's connection is taken from it.
    const auto take = [&](const Completion& completion) __attribute__((always_inline)) {
        constexpr bool is_ring = std::is_same_v<CompletionQueue, rdma::mlx5::CompletionRing>;
        rdma::FinishedWork work;
        if constexpr (is_ring) {
            rdma::QueuePair* const queue_pair = connection_of(completion)->queue_pair();
            work =
                queue_pair ? completion.take(*queue_pair) : completion.take_late(latest->setup().ring.shared);
        } else {
            work = completion.take();
        }
        const auto connection = [&]() __attribute__((always_inline)) {
            return is_ring ? latest : connection_of(completion);
        };
        if (work.status != IBV_WC_SUCCESS) [[unlikely]] {
            return connection()->completed_unusually(work);
        }
        if (is_of_kind(work.id, receive_work)) [[likely]] {
            connection()->received(object_of<Receive>(work.id, receive_work), completion.bytes());
        } else if (is_of_kind(work.id, read_work)) {
            auto& command = object_of<Command>(work.id, read_work);
            Connection::of(*command.queue).data_read(command);
        } else if (is_of_kind(work.id, response_work)) {
            auto& command = object_of<Command>(work.id, response_work);
            Connection::of(*command.queue).responses_sent(command);
        } else {
            connection()->completed_unusually(work);
        }
    };
    const int count = static_cast<CompletionQueue&>(queue).poll(take);
    if (count < 0) [[unlikely]] {
        self.close_all(queue, {target::CloseCode::transport_error, "its completion queue has failed"});
    }
    return count;
}

DevicePoller::Reap DevicePoller::reap_for(rdma::CompletionQueue& queue) const {
    if (halted_) return [](DevicePoller&, rdma::CompletionQueue&) { return 0; };
    return rdma::visit(
        queue, []<class CompletionQueue>(CompletionQueue&) -> Reap { return reap_with<CompletionQueue>; });
}

/// Other connections keep adding completions, but one capacity's worth covers all that were there before.
void DevicePoller::empty(rdma::CompletionQueue& queue) {
    const Reap reap_some = reap_for(queue);
    for (size_t reaped = 0; reaped < queue.capacity(); reaped += rdma::poll_limit) {
        if (reap_some(*this, queue) < rdma::poll_limit) break;
    }
}

}  // namespace nvmeofd::transport
