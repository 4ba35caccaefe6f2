#include "nvmf/target/io/throttle.hpp"

#include <algorithm>

#include "nvmf/target/io/namespace_channel.hpp"

namespace nvmeofd::target {
namespace {

/// How much unused time may be made up later. It compensates for timers that fire late.
constexpr std::chrono::milliseconds burst{20};

Time book_units(std::atomic<Time>& free_at, Time now, uint64_t units, uint64_t per_second) {
    if (!per_second || !units) return now;
    const Duration length(units * std::nano::den / per_second);
    Time seen = free_at.load(std::memory_order_relaxed);
    Time start;
    do {
        start = std::max<Time>(seen, now - burst);
    } while (!free_at.compare_exchange_weak(seen, start + length, std::memory_order_relaxed));
    return start;
}

}  // namespace

Time RateLimiter::book(Time now, const RateLimits& limits, uint64_t bytes) {
    return std::max(book_units(commands_free_at_, now, 1, limits.commands_per_second),
                    book_units(bytes_free_at_, now, bytes, limits.bytes_per_second));
}

void RateLimiter::clear() {
    commands_free_at_ = Time{};
    bytes_free_at_ = Time{};
}

Throttle::Throttle(Poller& poller, RateLimiter& rate_limiter)
    : poller_(poller), rate_limiter_(rate_limiter), booking_(poller, [this] { release_due(); }) {}

void Throttle::set(const RateLimits& limits) {
    if (limits == limits_) return;
    limits_ = limits;
    limited_ = limits != RateLimits{};
    if (booking_.running()) booking_.start_at(poller_.now());
}

Progress Throttle::book_or_wait(Request& request, uint64_t bytes) {
    if (!booking_.running()) {
        const Time due = rate_limiter_.book(poller_.now(), limits_, bytes);
        if (due <= poller_.now()) return at_once;
        booking_.start_at(due);
    }
    ++request.host_channel->activity.throttled;
    request.wanted = bytes;
    waiting_.push_back(request);
    return later;
}

void Throttle::release_due() {
    while (!waiting_.empty() && !booking_.running()) {
        Request& request = pop_first(waiting_);
        if (!waiting_.empty()) {
            const Time due = rate_limiter_.book(poller_.now(), limits_, waiting_.front().wanted);
            if (due > poller_.now()) booking_.start_at(due);
        }
        proceed(request);
    }
}

}  // namespace nvmeofd::target
