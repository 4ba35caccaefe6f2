#pragma once

#include <memory>
#include <span>

#include "core/mapping.hpp"
#include "core/storage/engine.hpp"
#include "nvmf/spec/capsule.hpp"
#include "nvmf/target/limits.hpp"
#include "rdma/queue_pair.hpp"

namespace nvmeofd::transport {

/// Room for one capsule. Its data lands in a page of its own, ready for direct I/O.
struct alignas(64) Receive {
    ibv_recv_wr request;
    std::array<ibv_sge, 2> pieces;
    spec::Command command;  ///< last, so that one piece can cover it and a page that follows

    std::byte* page() const { return reinterpret_cast<std::byte*>(pieces[1].addr); }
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
    /// `own` is the queue pair to post to when there is no shared queue.
    ReceiveRing(const RingSetup& setup, rdma::QueuePair* own, storage::Engine& engine);
    ~ReceiveRing();

    bool is_shared() const { return setup_.shared != nullptr; }
    storage::MemoryKey storage_key() const { return storage_key_; }

    bool try_keep() { return keepable_ && (--keepable_, true); }
    void give_back(Receive& receive) {
        ++keepable_;
        repost(receive);
    }

    /// Takes effect at the next flush().
    void repost(Receive& receive) {
        ++posts_;
        *tail_ = &receive.request;
        tail_ = &receive.request.next;
    }

    /// Returns whether the device has taken all that was reposted. A shared ring tries again itself.
    bool flush() { return tail_ == &head_ || post(); }

    /// Stops posting. Call it before the verbs objects are destroyed, or when the queue pair is in the error
    /// state, in which rxe never flushes a new receive.
    void stop() { stopped_ = true; }

    /// Whether many receives seem lost. A NIC can lose the receive that a failed queue pair was filling. It
    /// cannot be reposted, as it looks like one that is still being filled. So existing connections keep a
    /// depleted ring, and new connections get another.
    bool depleted();

private:
    void lay_out_in_two_pieces();
    void lay_out_in_one_piece();
    void add(void* place, std::byte* page);
    bool post();

    ibv_recv_wr* head_ = nullptr;
    ibv_recv_wr** tail_ = &head_;
    uint64_t posts_ = 0;  ///< since depleted() last marked the receives
    const uint32_t most_kept_;
    uint32_t keepable_;
    storage::MemoryKey storage_key_ = storage::unregistered_memory;
    bool stopped_ = false;
    bool depleted_ = false;

    const RingSetup setup_;
    rdma::QueuePair* const own_;
    storage::Engine& engine_;
    std::span<Receive> receives_;  ///< empty in the layout of one piece
    Timer retry_;
};

}  // namespace nvmeofd::transport
