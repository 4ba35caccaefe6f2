#include "nvmf/transport/rdma/receive_ring.hpp"

#include <utility>

namespace nvmeofd::transport {
namespace {

constexpr size_t capsule_page = spec::rdma_traits.in_capsule_bytes;

}  // namespace

ReceiveRing::ReceiveRing(const RingSetup& setup, rdma::QueuePair* own, storage::Engine& engine)
    : most_kept_(setup.shared ? setup.size - (setup.size + 3) / 4 : setup.size),
      keepable_(most_kept_),
      setup_(setup),
      own_(own),
      engine_(engine),
      retry_(engine.poller(), [this] { flush(); }) {
    if (setup.scatter_entries == 1) {
        lay_out_in_one_piece();
    } else {
        lay_out_in_two_pieces();
    }
}

void ReceiveRing::lay_out_in_two_pieces() {
    const std::span pages = setup_.memory->bytes().first(setup_.size * capsule_page);
    receives_ = {reinterpret_cast<Receive*>(pages.data() + pages.size()), setup_.size};
    if (is_shared()) storage_key_ = engine_.register_memory(pages);  // there are too few keys for each queue
    for (size_t index = 0; index < setup_.size; ++index) add(&receives_[index], &pages[index * capsule_page]);
}

void ReceiveRing::lay_out_in_one_piece() {
    static_assert(offsetof(Receive, command) + sizeof(spec::Command) == sizeof(Receive));
    for (size_t index = 0; index < setup_.size; ++index) {
        std::byte* const page = setup_.memory->data() + (2 * index + 1) * capsule_page;
        add(page - sizeof(Receive), page);
    }
}

void ReceiveRing::add(void* place, std::byte* page) {
    Receive& receive = *new (place) Receive{};
    receive.pieces = {
        {{reinterpret_cast<uint64_t>(&receive.command), sizeof receive.command, setup_.local_key},
         {reinterpret_cast<uint64_t>(page), capsule_page, setup_.local_key}}};
    if (setup_.scatter_entries == 1) receive.pieces[0].length += capsule_page;
    receive.request = {.wr_id = reinterpret_cast<uint64_t>(&receive),
                       .sg_list = receive.pieces.data(),
                       .num_sge = static_cast<int>(setup_.scatter_entries)};
    repost(receive);
}

ReceiveRing::~ReceiveRing() {
    engine_.unregister_memory(storage_key_);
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

/// A receive is marked by pointing its `next` at itself, which reposting overwrites at no cost. One that is
/// still marked after twice the ring's size in reposts is either kept by a command or lost.
bool ReceiveRing::depleted() {
    if (posts_ <= 2 * receives_.size() || !flush()) return depleted_;
    size_t overdue = 0;
    for (Receive& receive : receives_) {
        overdue += std::exchange(receive.request.next, &receive.request) == &receive.request;
    }
    posts_ = 0;
    const size_t kept = most_kept_ - keepable_;
    return depleted_ = overdue > kept + receives_.size() / 8;
}

}  // namespace nvmeofd::transport
