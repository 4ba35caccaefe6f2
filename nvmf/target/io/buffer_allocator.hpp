#pragma once

#include "core/poller.hpp"
#include "nvmf/target/request.hpp"

namespace nvmeofd::target {

/// What a quota is for. Each purpose has its own amount of memory to borrow from.
enum class Purpose : uint8_t {
    ordinary,
    reserve,    ///< buffers from the pool's reserve, used only during a stall
    handshake,  ///< Connect and authentication, a page each; it cannot borrow
};
using ByPurpose = std::array<size_t, 3>;

/// The bytes that all the quotas of one disk, or of one host, have borrowed.
struct Borrowed {
    ByPurpose bytes{};
};

/// Buffer accounting for one host's commands on one namespace, or for a peer's other commands.
struct Quota : boost::intrusive::list_base_hook<AutoUnlink> {
    Quota(size_t allowance, Borrowed& disk, Borrowed& host, Purpose purpose = Purpose::ordinary)
        : limit(allowance), disk(disk), host(host), purpose(purpose) {}

    size_t held = 0;
    size_t limit;  ///< the allowance plus `borrowed`
    size_t borrowed = 0;
    Borrowed& disk;
    Borrowed& host;
    WaitList waiting;
    const Purpose purpose;
};

/// Shares a pool so that a stuck disk or a silent host cannot take what the others need.
///
/// Every quota has a small allowance, so it makes progress whatever other commands do. Beyond that it
/// borrows. A loan must leave at least as much to lend as the largest of: its disk's loans, its host's loans,
/// and twice the quota's own loans. Waiting quotas are served round-robin.
///
/// Enough stuck quotas can hold the whole pool within their allowances. The pool has *stalled* when it has
/// had no buffer for a waiting command for 250 ms. Its reserve is then lent by the same rule, to commands
/// whose disk has just completed a test I/O (probe.hpp). Half of the reserve is kept for hosts that have sent
/// a command since the stall began. Overload alone does not use the reserve, so it is free when a disk hangs.
/// Handshakes can use reserved pages at any time.
class BufferAllocator {
public:
    BufferAllocator(Poller& poller, BufferPool& pool);

    /// Sets the request's buffer. `quota` is the request's. If it has to wait, serve() also starts to fetch
    /// any data from the host.
    [[gnu::always_inline]] Progress take(Request& request, Quota& quota, uint32_t bytes) {
        const bool would_overtake = contended_ && (quota.is_linked() || short_of_memory_);
        if (!would_overtake && try_take(request, quota, bytes)) [[likely]] {
            return at_once;
        }
        wait(request, bytes);
        return later;
    }

    [[gnu::always_inline]] void give_back(Request& request) {
        Quota& quota = *request.quota;
        quota.held -= request.buffer->bytes;
        pool_.give_back(*std::exchange(request.buffer, nullptr));
        if (quota.borrowed && quota.held + loan_bytes <= quota.limit) repay(quota);
    }

    /// Puts a request that has probed its disk back at the front of its quota's wait list.
    void wait_first(Request& request);

    /// Gives buffers to waiting requests. Returns whether any was resumed.
    bool serve() { return contended_ && !waiting_quotas_.empty() && serve_in_turn(); }

private:
    static constexpr size_t loan_bytes = BufferPool::slab_bytes;

    [[gnu::always_inline]] bool try_take(Request& request, Quota& quota, uint32_t bytes) {
        if (quota.held + bytes > quota.limit) [[unlikely]] {
            if (!borrow(quota, bytes)) return false;
        }
        Buffer* const buffer = pool_.take(bytes);
        if (!buffer) [[unlikely]] {
            note_shortage(quota);
            return false;
        }
        quota.held += buffer->bytes;
        request.buffer = buffer;
        return true;
    }

    bool may_borrow(const Quota& quota) const;
    bool borrow(Quota& quota, uint32_t bytes);
    void repay(Quota& quota);
    void note_shortage(Quota& quota);
    void check_for_stall();
    void wait(Request& request, uint32_t bytes);
    void line_up(Quota& quota);
    void hand_over(Request& request, Quota& payer, Buffer& buffer);
    bool may_use_reserve(const Request& request, const HostChannel& channel) const;
    bool serve_from_reserve(Request& request, HostChannel& channel);
    bool serve_first_of(Quota& quota);
    bool serve_in_turn();

    const Poller& poller_;
    BufferPool& pool_;
    ByPurpose lendable_;
    bool contended_ = false;        ///< true at least while a quota waits or memory is short
    bool short_of_memory_ = false;  ///< stops new requests from overtaking waiting ones
    boost::intrusive::list<Quota, boost::intrusive::constant_time_size<false>> waiting_quotas_;
    uint32_t smallest_refused_ = UINT32_MAX;  ///< the smallest size that the pool refused in this serve()

    Timer stall_check_;
    bool was_short_ = false;               ///< since the last check
    uint32_t largest_lent_ = 0;            ///< largest buffer given to a waiter since the last check
    uint32_t stalled_above_ = UINT32_MAX;  ///< larger requests may use the reserve
    Time stalled_since_;
};

}  // namespace nvmeofd::target
