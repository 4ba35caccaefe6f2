#include "nvmf/target/io/buffer_allocator.hpp"

#include "nvmf/target/io/data_path.hpp"
#include "nvmf/target/io/namespace_channel.hpp"
#include "nvmf/target/io/probe.hpp"

namespace nvmeofd::target {
namespace {

/// If a waiting request gets no buffer for this long, the pool counts as stalled rather than busy.
constexpr std::chrono::milliseconds stall_period{250};

}  // namespace

BufferAllocator::BufferAllocator(Poller& poller, BufferPool& pool)
    : poller_(poller),
      pool_(pool),
      lendable_{pool.ordinary_cap() / 4 * 3, pool.reserve_cap(), 0},
      stall_check_(poller, [this] { check_for_stall(); }) {}

bool BufferAllocator::may_borrow(const Quota& quota) const {
    const auto fund = static_cast<size_t>(quota.purpose);
    const size_t owed = std::max({2 * quota.borrowed, quota.disk.bytes[fund], quota.host.bytes[fund]});
    return owed + loan_bytes <= lendable_[fund];
}

bool BufferAllocator::borrow(Quota& quota, uint32_t bytes) {
    const auto fund = static_cast<size_t>(quota.purpose);
    while (quota.held + bytes > quota.limit) {
        if (!may_borrow(quota)) return false;
        lendable_[fund] -= loan_bytes;
        quota.limit += loan_bytes;
        quota.borrowed += loan_bytes;
        quota.disk.bytes[fund] += loan_bytes;
        quota.host.bytes[fund] += loan_bytes;
    }
    return true;
}

void BufferAllocator::repay(Quota& quota) {
    const auto fund = static_cast<size_t>(quota.purpose);
    while (quota.borrowed && quota.held + loan_bytes <= quota.limit) {
        lendable_[fund] += loan_bytes;
        quota.limit -= loan_bytes;
        quota.borrowed -= loan_bytes;
        quota.disk.bytes[fund] -= loan_bytes;
        quota.host.bytes[fund] -= loan_bytes;
    }
}

void BufferAllocator::note_shortage(Quota& quota) {
    short_of_memory_ = was_short_ = true;
    repay(quota);
    if (stall_check_.running()) return;
    largest_lent_ = 0;
    stall_check_.start(stall_period);
}

void BufferAllocator::check_for_stall() {
    const bool still_short = std::exchange(was_short_, false) || short_of_memory_;
    const uint32_t served_up_to = still_short ? std::exchange(largest_lent_, 0) : UINT32_MAX;
    if (served_up_to < stalled_above_) stalled_since_ = poller_.now();
    stalled_above_ = served_up_to;
    if (still_short) stall_check_.start(stall_period);
}

void BufferAllocator::line_up(Quota& quota) {
    if (!quota.is_linked()) waiting_quotas_.push_back(quota);
    contended_ = true;
}

void BufferAllocator::wait(Request& request, uint32_t bytes) {
    request.wanted = bytes;
    if (request.host_channel) ++request.host_channel->activity.buffer_waits;
    request.quota->waiting.push_back(request);
    line_up(*request.quota);
}

void BufferAllocator::wait_first(Request& request) {
    request.quota->waiting.push_front(request);
    line_up(*request.quota);
}

void BufferAllocator::hand_over(Request& request, Quota& payer, Buffer& buffer) {
    request.wait_hook.unlink();
    payer.held += buffer.bytes;
    request.quota = &payer;
    request.buffer = &buffer;
    if (request.command.sends_data()) {
        request.queue->fetch(request, static_cast<uint32_t>(request.wanted));
    } else {
        proceed(request);
    }
}

bool BufferAllocator::serve_first_of(Quota& quota) {
    if (quota.waiting.empty()) return false;
    Request& request = quota.waiting.front();
    const auto bytes = static_cast<uint32_t>(request.wanted);
    if (!borrow(quota, bytes)) return false;

    Buffer* buffer = bytes < smallest_refused_ ? pool_.take(bytes) : nullptr;
    if (buffer) {
        largest_lent_ = std::max(largest_lent_, buffer->bytes);
        stalled_above_ = std::max(stalled_above_, buffer->bytes);
    } else {
        smallest_refused_ = std::min(smallest_refused_, bytes);
        note_shortage(quota);
        if (request.host_channel)
            return bytes > stalled_above_ && serve_from_reserve(request, *request.host_channel);
        if (quota.purpose == Purpose::handshake) buffer = pool_.take_reserved_page();
    }
    if (buffer) hand_over(request, quota, *buffer);
    return buffer != nullptr;
}

/// A host that has sent nothing since the stall began may be its cause, so it gets only half the reserve.
bool BufferAllocator::may_use_reserve(const Request& request, const HostChannel& channel) const {
    const Time heard = std::max(channel.quota.waiting.back().arrived,
                                request.queue->controller()->last_admin_command.load());
    const size_t left = lendable_[static_cast<size_t>(Purpose::reserve)];
    return may_borrow(channel.reserve) && (heard >= stalled_since_ || 2 * left > pool_.reserve_cap());
}

bool BufferAllocator::serve_from_reserve(Request& request, HostChannel& channel) {
    if (!may_use_reserve(request, channel)) return false;
    if (needs_probe(request)) {
        if (channel.probing) return false;
        request.wait_hook.unlink();
        start_probe(request);
        return true;
    }
    Buffer* const buffer = pool_.take_reserved_slab();
    if (!buffer) return false;
    borrow(channel.reserve, buffer->bytes);
    hand_over(request, channel.reserve, *buffer);
    return true;
}

bool BufferAllocator::serve_in_turn() {
    short_of_memory_ = false;
    smallest_refused_ = UINT32_MAX;
    bool any = false;

    // A quota that is served goes to the back. One that is not keeps its place for the next turn.
    decltype(waiting_quotas_) passed_over;
    while (!waiting_quotas_.empty()) {
        Quota& quota = waiting_quotas_.front();
        const bool served = serve_first_of(quota);
        any |= served;
        quota.unlink();
        if (!quota.waiting.empty()) (served ? waiting_quotas_ : passed_over).push_back(quota);
    }
    waiting_quotas_.swap(passed_over);
    contended_ = short_of_memory_ || !waiting_quotas_.empty();
    return any;
}

}  // namespace nvmeofd::target
