#include "nvmf/transport/rdma/receive_ring.hpp"

#include "nvmf/transport/rdma/work_id.hpp"

namespace nvmeofd::transport {
namespace {

constexpr size_t capsule_page = spec::rdma_traits.in_capsule_bytes;

}  // namespace

ReceiveRing::ReceiveRing(const RingSetup& setup, rdma::QueuePair& queue_pair, storage::Engine& engine)
    : most_kept_(setup.shared ? setup.size - (setup.size + 3) / 4 : setup.size),
      keepable_(most_kept_),
      queue_(setup.shared ? static_cast<rdma::ReceiveQueue&>(*setup.shared) : queue_pair),
      setup_(setup),
      engine_(engine),
      retry_(engine.poller(), [this] { flush(); }) {
    if (setup.scatter_entries == 1) {
        lay_out_in_one_piece(queue_pair.device());
    } else {
        lay_out_in_two_pieces(queue_pair.device());
    }
}

void ReceiveRing::lay_out_in_two_pieces(const rdma::Device& device) {
    const std::span pages = setup_.memory->bytes().first(setup_.size * capsule_page);
    pages_ = pages.data();
    receives_ = {reinterpret_cast<Receive*>(pages.data() + pages.size()), setup_.size};
    if (is_shared()) storage_key_ = engine_.register_memory(pages);  // there are too few keys for each queue
    for (Receive& receive : receives_) {
        add(device, &receive, sizeof(spec::Command),
            {reinterpret_cast<uint64_t>(page_of(receive)), capsule_page, setup_.local_key});
    }
}

void ReceiveRing::lay_out_in_one_piece(const rdma::Device& device) {
    static_assert(offsetof(Receive, command) + sizeof(spec::Command) == sizeof(Receive));
    for (size_t index = 0; index < setup_.size; ++index) {
        std::byte* const page = setup_.memory->data() + (2 * index + 1) * capsule_page;
        add(device, page - sizeof(Receive), sizeof(spec::Command) + capsule_page, {});
    }
}

void ReceiveRing::add(const rdma::Device& device, void* place, uint32_t first_bytes, const ibv_sge& second) {
    const ibv_sge first{reinterpret_cast<uint64_t>(place) + offsetof(Receive, command), first_bytes,
                        setup_.local_key};
    repost(*new (place) Receive{{device, work_id(place, receive_work), first, second}, {}});
}

ReceiveRing::~ReceiveRing() {
    engine_.unregister_memory(storage_key_);
}

void ReceiveRing::stop() {
    if (std::exchange(stopped_, true)) return;
    taken_by_device_ = posts_;
    for (ibv_recv_wr** link = &head_; link != tail_; link = &(*link)->next) --taken_by_device_;
}

void ReceiveRing::keep_for_retry(ibv_recv_wr* unposted) {
    head_ = unposted;
    while (*tail_) tail_ = &(*tail_)->next;
    if (is_shared()) retry_.start(std::chrono::milliseconds(1));
}

/// A receive is marked by pointing its `next` at itself, which reposting overwrites at no cost. One that is
/// still marked after twice the ring's size in reposts is either kept by a command or lost.
bool ReceiveRing::depleted() {
    if (posts_ <= 2 * receives_.size() || !flush()) return depleted_;
    size_t overdue = 0;
    for (Receive& receive : receives_) {
        ibv_recv_wr& header = receive.request.header;
        overdue += std::exchange(header.next, &header) == &header;
    }
    posts_ = 0;
    const size_t kept = most_kept_ - keepable_;
    return depleted_ = overdue > kept + receives_.size() / 8;
}

}  // namespace nvmeofd::transport
