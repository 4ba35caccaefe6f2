#pragma once

#include <optional>

#include "core/clock.hpp"

namespace nvmeofd {

/// Decides how long an idle poller spins before it sleeps, from the times that the poller reports.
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

    /// The poller yielded its CPU at `left`, and ran again at `back`.
    void yielded(Time left, Time back);

    /// Whether a CPU-bound thread competes for this CPU. The poller should then sleep instead of yielding: a
    /// yield loses a whole time slice, whereas new work wakes a sleeping poller at once.
    bool contended(Time now) const { return now < contended_until_; }

private:
    std::optional<Duration> limit_;
    Duration sleep_cost_;
    Duration length_;
    bool last_sleep_was_short_ = false;
    unsigned short_sleeps_ = 0;

    Time long_yield_until_ = Time::min();
    Time contended_until_ = Time::min();
};

}  // namespace nvmeofd
