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

Throttle::Throttle(Poller& poller, Throttle* next)
    : poller_(poller), next_(next), booking_(poller, [this] { release_due(); }) {}

void Throttle::set(Rate rate) {
    if (booking_.running() && rate.limits != rate_.limits) booking_.start_at(poller_.now());
    rate_ = std::move(rate);
    limited_ = rate_.limits != RateLimits{} || (next_ && next_->limited_);
}

/// Returns whether the time slot is now. If not, the timer runs until it is.
bool Throttle::book(uint64_t bytes) {
    if (rate_.limits == RateLimits{}) return true;
    const Time due = rate_.limiter->book(poller_.now(), rate_.limits, bytes);
    if (due > poller_.now()) booking_.start_at(due);
    return due <= poller_.now();
}

/// Returns false if the request waits, here or in the next throttle.
bool Throttle::pass(Request& request) {
    if (!booking_.running() && book(request.wanted)) return !next_ || next_->pass(request);
    waiting_.push_back(request);
    return false;
}

Progress Throttle::book_or_wait(Request& request, uint64_t bytes) {
    request.wanted = bytes;
    if (pass(request)) return at_once;
    ++request.host_channel->activity.throttled;
    return later;
}

void Throttle::release_due() {
    while (!waiting_.empty() && !booking_.running()) {
        Request& request = pop_first(waiting_);
        if (!waiting_.empty()) book(waiting_.front().wanted);
        if (!next_ || next_->pass(request)) proceed(request);
    }
}

}  // namespace nvmeofd::target
