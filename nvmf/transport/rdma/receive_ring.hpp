#pragma once

#include <memory>
#include <span>
#include <utility>

#include "core/mapping.hpp"
#include "core/storage/engine.hpp"
#include "nvmf/spec/capsule.hpp"
#include "nvmf/target/limits.hpp"
#include "rdma/queue_pair.hpp"

namespace nvmeofd::transport {

/// Room for one capsule. Its data lands in a page of its own, ready for direct I/O.
struct alignas(64) Receive {
    rdma::ReceiveRequest request;
    spec::Command command;  ///< last, so that one piece can cover it and a page that follows
};

/// The registered memory of a ring, as the listener hands it to a poller.
struct RingSetup {
    uint64_t id = 0;
    std::shared_ptr<Mapping> memory;
    uint32_t local_key = 0;
    uint32_t size = 0;
    rdma::SharedReceiveQueue* shared = nullptr;  ///< null for one queue pair's own

    /// With 1, each receive ends a page of its own, and its data follows. A shared ring has 2.
    uint32_t scatter_entries = 2;

    static constexpr size_t bytes_each = spec::rdma_traits.in_capsule_bytes + sizeof(Receive);
    size_t bytes() const {
        return size * (scatter_entries == 1 ? size_t{2} * spec::rdma_traits.in_capsule_bytes : bytes_each);
    }
};

/// The receives of a shared receive queue, or of one queue pair. It belongs to a poller.
///
/// A command whose data came in its capsule keeps the receive, and the disk reads from there. In a
/// shared ring the last quarter cannot be kept, so that a stuck disk never stops capsules arriving.
class ReceiveRing {
public:
    /// It posts to `queue_pair` if the setup has no shared queue.
    ReceiveRing(const RingSetup& setup, rdma::QueuePair& queue_pair, storage::Engine& engine);
    ~ReceiveRing();

    bool is_shared() const { return setup_.shared != nullptr; }
    storage::MemoryKey storage_key() const { return storage_key_; }

    std::byte* page_of(Receive& receive) const {
        if (receives_.empty()) return reinterpret_cast<std::byte*>(&receive + 1);
        return pages_ + (&receive - receives_.data()) * spec::rdma_traits.in_capsule_bytes;
    }

    bool try_keep() { return keepable_ && (--keepable_, true); }
    void give_back(Receive& receive) {
        ++keepable_;
        repost(receive);
    }

    /// Takes effect at the next flush().
    void repost(Receive& receive) {
        ++posts_;
        *tail_ = &receive.request.header;
        tail_ = &receive.request.header.next;
    }

    /// Returns whether the device has taken all that was reposted. A shared ring tries again itself.
    [[gnu::always_inline]] bool flush() {
        if (tail_ == &head_) return true;
        *std::exchange(tail_, &head_) = nullptr;
        if (stopped_) return true;
        const rdma::Posting posting = queue_.post_receives(*rdma::ReceiveRequest::of(head_));
        return posting.ok() || (keep_for_retry(posting.unposted), false);
    }

    /// Stops posting. Call it before the verbs objects are destroyed, or when the queue pair is in the error
    /// state, in which rxe never flushes a new receive.
    void stop();

    /// After stop(), for a queue pair's own ring: whether each receive that the device took has completed.
    bool all_completed() const { return posts_ - setup_.size + (most_kept_ - keepable_) == taken_by_device_; }

    /// Whether many receives seem lost. A NIC can lose the receive that a failed queue pair was filling. It
    /// cannot be reposted, as it looks like one that is still being filled. So existing connections keep a
    /// depleted ring, and new connections get another.
    bool depleted();

private:
    void lay_out_in_two_pieces(const rdma::Device& device);
    void lay_out_in_one_piece(const rdma::Device& device);
    void add(const rdma::Device& device, void* place, uint32_t first_bytes, const ibv_sge& second);
    void keep_for_retry(ibv_recv_wr* unposted);

    ibv_recv_wr* head_ = nullptr;
    ibv_recv_wr** tail_ = &head_;
    uint64_t posts_ = 0;  ///< since depleted() last marked the receives
    const uint32_t most_kept_;
    uint32_t keepable_;
    storage::MemoryKey storage_key_ = storage::unregistered_memory;
    bool stopped_ = false;
    bool depleted_ = false;
    rdma::ReceiveQueue& queue_;
    std::span<Receive> receives_;  ///< empty in the layout of one piece
    std::byte* pages_ = nullptr;   ///< one for each of receives_

    uint64_t taken_by_device_ = 0;  ///< of posts_, when it was stopped
    const RingSetup setup_;
    storage::Engine& engine_;
    Timer retry_;
};

}  // namespace nvmeofd::transport
