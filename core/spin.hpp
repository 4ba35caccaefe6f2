#pragma once

#include <optional>

#include "core/clock.hpp"

namespace nvmeofd {

/// Decides how long a poller that has run out of work looks for more before it sleeps. It only
/// does the arithmetic: the poller tells it what happened.
class Spin {
public:
    /// Without a limit, the longest spin follows what a sleep costs on this machine.
    explicit Spin(std::optional<Duration> limit = Duration::zero());

    Duration length() const { return length_; }
    Duration longest() const;

    /// The spin found nothing. Work came `idle` after the poller had run out of it.
    void slept(Duration idle);

    /// Whether sleep_cost() should be told about the next sleep. Measuring has a cost of its own.
    bool wants_sleep_cost() const;

    /// The processor time of arming, sleeping and waking. Call it after slept().
    void sleep_cost(Duration cost);

    /// The poller offered its processor to other threads, and had it again at `back`.
    void gave_way(Time left, Time back);

    /// Whether a thread that never stops by itself wants the processor. Given way to, it would keep it
    /// for a whole time slice, whereas new work does wake a sleeper. So the poller should only sleep.
    bool crowded(Time now) const { return now < crowded_until_; }

private:
    std::optional<Duration> limit_;
    Duration sleep_cost_;
    Duration length_;
    bool last_sleep_was_short_ = false;
    unsigned short_sleeps_ = 0;

    Time suspicious_until_ = Time::min();
    Time crowded_until_ = Time::min();
};

}  // namespace nvmeofd
