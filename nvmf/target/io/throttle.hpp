#pragma once

#include <atomic>

#include "core/poller.hpp"
#include "nvmf/target/request.hpp"
#include "nvmf/target/settings.hpp"

namespace nvmeofd::target {

/// A namespace's rate limiter, shared by all pollers. Each command reserves the next free time slot.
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

/// One poller's commands that wait for a namespace's rate limits. Only the first has reserved a time slot, so
/// that pollers take turns and cancelled commands do not use up the rate.
class Throttle {
public:
    Throttle(Poller& poller, RateLimiter& rate_limiter);

    void set(const RateLimits& limits);

    [[gnu::always_inline]] Progress admit(Request& request, uint64_t bytes) {
        if (limited_) [[unlikely]] {
            return book_or_wait(request, bytes);
        }
        return at_once;
    }

private:
    Progress book_or_wait(Request& request, uint64_t bytes);
    void release_due();

    bool limited_ = false;
    RateLimits limits_;
    Poller& poller_;
    RateLimiter& rate_limiter_;
    WaitList waiting_;
    Timer booking_;
};

}  // namespace nvmeofd::target
