#pragma once

#include <atomic>

#include "core/poller.hpp"
#include "nvmf/target/request.hpp"
#include "nvmf/target/settings.hpp"

namespace nvmeofd::target {

/// A namespace's timetable, shared by all pollers: each command books the next free moment.
class Timetable {
public:
    /// When a command of `bytes` may start.
    Time book(Time now, const RateLimits& limits, uint64_t bytes);

    /// Forgets bookings that were made under other limits.
    void clear();

private:
    std::atomic<Time> commands_free_at_{};
    std::atomic<Time> bytes_free_at_{};
};

/// One poller's commands that wait for a namespace's rate limits. Only the first has a booking, so
/// that pollers take turns and a cancelled command leaves no debt.
class Throttle {
public:
    Throttle(Poller& poller, Timetable& timetable);

    void set(const RateLimits& limits);

    [[gnu::always_inline]] Progress admit(Request& request, uint64_t bytes) {
        return limited_ ? book_or_wait(request, bytes) : at_once;
    }

private:
    Progress book_or_wait(Request& request, uint64_t bytes);
    void release_due();

    bool limited_ = false;
    RateLimits limits_;
    Poller& poller_;
    Timetable& timetable_;
    WaitList waiting_;
    Timer booking_;
};

}  // namespace nvmeofd::target
