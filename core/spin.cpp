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

/// With two or more CPUs, a Linux time slice is longer than this.
constexpr Duration time_slice = 1ms;

// Testing for contention again costs two time slices. These values keep that to a few percent of the time.
constexpr int contended_time_per_yield = 100;
constexpr Duration longest_contended_time = 1s;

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
    // Noise only ever increases a sample, so the estimate falls at once and rises slowly.
    sleep_cost_ = std::clamp(cost, least_sleep_cost, std::min(sleep_cost_ * 5 / 4, most_sleep_cost));
    length_ = std::min(length_, longest());
}

/// One long yield may be caused by a short job. Two in quick succession mean that the CPU is contended.
void Spin::yielded(Time left, Time back) {
    const Duration off_cpu = back - left;
    if (off_cpu < time_slice) return;
    if (left < long_yield_until_) {
        contended_until_ = back + std::min(contended_time_per_yield * off_cpu, longest_contended_time);
    }
    long_yield_until_ = back + 3 * off_cpu;
}

}  // namespace nvmeofd
