#include "nvmf/transport/receive_ring.hpp"

#include <utility>

namespace nvmeofd::transport {

ReceiveRing::ReceiveRing(const RingSetup& setup, rdma::QueuePair* own, storage::Engine& engine)
    : most_kept_(setup.shared ? setup.size - (setup.size + 3) / 4 : setup.size),
      keepable_(most_kept_),
      setup_(setup),
      own_(own),
      engine_(engine),
      retry_(engine.poller(), [this] { flush(); }) {
    constexpr uint32_t page = target::limits::in_capsule_bytes;
    const std::span pages = setup.memory->bytes().first(size_t{setup.size} * page);
    receives_ = {reinterpret_cast<Receive*>(pages.data() + pages.size()), setup.size};
    if (is_shared()) storage_key_ = engine.register_memory(pages);  // there are too few keys for each queue

    for (size_t index = 0; index < receives_.size(); ++index) {
        Receive& receive = *new (&receives_[index]) Receive{};
        receive.pieces = {
            {{reinterpret_cast<uint64_t>(&receive.command), sizeof receive.command, setup.local_key},
             {reinterpret_cast<uint64_t>(&pages[index * page]), page, setup.local_key}}};
        receive.request = {
            .wr_id = reinterpret_cast<uint64_t>(&receive), .sg_list = receive.pieces.data(), .num_sge = 2};
        repost(receive);
    }
}

ReceiveRing::~ReceiveRing() {
    if (storage_key_ != storage::unregistered_memory) engine_.unregister_memory(storage_key_);
}

bool ReceiveRing::post() {
    *std::exchange(tail_, &head_) = nullptr;
    if (stopped_) return true;
    const auto posting = is_shared() ? setup_.shared->post_receives(*head_) : own_->post_receives(*head_);
    if (posting.ok()) [[likely]] {
        return true;
    }
    head_ = posting.unposted;
    while (*tail_) tail_ = &(*tail_)->next;
    if (is_shared()) retry_.start(std::chrono::milliseconds(1));
    return false;
}

/// A receive is marked by chaining it to itself, which its next posting undoes at no cost. One that is
/// still marked after the ring has gone round twice is kept or lost.
bool ReceiveRing::worn_out() {
    if (posts_ <= 2 * receives_.size() || !flush()) return worn_out_;
    size_t overdue = 0;
    for (Receive& receive : receives_) {
        overdue += std::exchange(receive.request.next, &receive.request) == &receive.request;
    }
    posts_ = 0;
    const size_t kept = most_kept_ - keepable_;
    return worn_out_ = overdue > kept + receives_.size() / 8;
}

}  // namespace nvmeofd::transport
