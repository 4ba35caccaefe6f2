#include "core/spin.hpp"

#include <algorithm>

namespace nvmeofd {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_spin = 2us;

// Without a limit, a poller spins for up to this many times the cost of the sleep that it hopes to save.
// That cost depends on the machine: a sleep is far dearer under emulation than on hardware.
constexpr int sleeps_per_spin = 10;
constexpr Duration least_sleep_cost = 5us;
constexpr Duration most_sleep_cost = 100us;
constexpr unsigned sleeps_per_sample = 16;

/// With two processors or more, Linux lets a thread that does not stop run for longer than this.
constexpr Duration time_slice = 1ms;

// Trying again costs two time slices, which these keep to a few percent of the time.
constexpr int crowded_time_per_absence = 100;
constexpr Duration longest_crowded_time = 1s;

}  // namespace

Spin::Spin(std::optional<Duration> limit)
    : limit_(limit), sleep_cost_(least_sleep_cost), length_(longest()) {}

Duration Spin::longest() const {
    return limit_.value_or(sleeps_per_spin * sleep_cost_);
}

/// Spinning pays when work comes back within the spin. So a short sleep, which a longer spin would
/// have saved, doubles it, and a long one halves it.
void Spin::slept(Duration idle) {
    if (idle <= longest()) {
        length_ = std::min(longest(), std::max(2 * length_, shortest_spin));
    } else {
        length_ = length_ > shortest_spin ? length_ / 2 : 0us;
    }
    // A longer sleep costs more, as the caches grow cold, but no spin would replace it.
    last_sleep_was_short_ = idle <= sleeps_per_spin * most_sleep_cost;
    short_sleeps_ += last_sleep_was_short_;
}

bool Spin::wants_sleep_cost() const {
    return !limit_ && last_sleep_was_short_ && short_sleeps_ % sleeps_per_sample == 0;
}

void Spin::sleep_cost(Duration cost) {
    if (!last_sleep_was_short_) return;
    // A disturbance only ever adds to a sample, so a low one is believed at once and a high one slowly.
    sleep_cost_ = std::clamp(cost, least_sleep_cost, std::min(sleep_cost_ * 5 / 4, most_sleep_cost));
    length_ = std::min(length_, longest());
}

/// One long absence may be a passing job. Two that fill a good part of the time are not.
void Spin::gave_way(Time left, Time back) {
    const Duration absence = back - left;
    if (absence < time_slice) return;
    if (left < suspicious_until_) {
        crowded_until_ = back + std::min(crowded_time_per_absence * absence, longest_crowded_time);
    }
    suspicious_until_ = back + 3 * absence;
}

}  // namespace nvmeofd
