#pragma once

#include <atomic>

#include "core/poller.hpp"
#include "nvmf/target/request.hpp"
#include "nvmf/target/settings.hpp"

namespace nvmeofd::target {

/// A namespace's or a host's rate limiter, shared by all pollers. Each command reserves the next free time
/// slot.
class RateLimiter {
public:
    /// When a command of `bytes` may start.
    Time book(Time now, const RateLimits& limits, uint64_t bytes);

    /// Forgets bookings that were made under other limits.
    void clear();

private:
    std::atomic<Time> commands_free_at_{};
    std::atomic<Time> bytes_free_at_{};
};

/// Limits, and the limiter that counts against them. It may be null if there are none.
struct Rate {
    RateLimits limits;
    std::shared_ptr<RateLimiter> limiter;
};

/// One poller's commands that wait for a rate limit. Only the first has reserved a time slot, so that pollers
/// take turns and cancelled commands do not use up the rate.
class Throttle {
public:
    /// Commands go on to `next`. A host's throttle comes first, so that a host which is held back takes no
    /// place in its namespace's queue.
    explicit Throttle(Poller& poller, Throttle* next = nullptr);

    /// Call it after each set() of the next throttle too.
    void set(Rate rate);
    bool is_limited() const { return limited_; }

    [[gnu::always_inline]] Progress admit(Request& request, uint64_t bytes) {
        if (limited_) [[unlikely]] {
            return book_or_wait(request, bytes);
        }
        return at_once;
    }

private:
    Progress book_or_wait(Request& request, uint64_t bytes);
    bool book(uint64_t bytes);
    bool pass(Request& request);
    void release_due();

    bool limited_ = false;  ///< this one or the next
    Rate rate_;
    Poller& poller_;
    Throttle* const next_;
    WaitList waiting_;
    Timer booking_;
};

}  // namespace nvmeofd::target
