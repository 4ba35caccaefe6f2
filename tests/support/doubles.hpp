#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <random>

#include "core/clock.hpp"
#include "core/random.hpp"
#include "core/workers.hpp"

namespace nvmeofd::test {

class ManualClock final : public Clock {
public:
    Time now() const override { return now_.load(); }
    void advance(Duration step) { now_.store(now() + step); }

private:
    std::atomic<Time> now_{Time(std::chrono::hours(1))};
};

/// Moves on by `step` whenever it is read. For one thread.
struct TickingClock final : Clock {
    Time now() const override { return time += step; }
    mutable Time time;
    Duration step{};
};

class SeededRandom final : public Random {
public:
    explicit SeededRandom(uint64_t seed = 1) : generator_(seed) {}

    void fill(std::span<std::byte> bytes) override {
        const std::lock_guard lock(mutex_);
        for (std::byte& byte : bytes) byte = static_cast<std::byte>(generator_());
    }

private:
    std::mutex mutex_;
    std::mt19937_64 generator_;
};

/// Keeps jobs until the test runs them, on its own thread.
class ManualWorkers final : public Workers {
public:
    void run(Task job) override { jobs_.push_back(std::move(job)); }
    size_t pending() const { return jobs_.size(); }

    void run_one(size_t index = 0) {
        Task job = std::move(jobs_.at(index));
        jobs_.erase(jobs_.begin() + static_cast<ptrdiff_t>(index));
        job();
    }

    bool run_all() {
        const bool any = !jobs_.empty();
        while (!jobs_.empty()) run_one();
        return any;
    }

private:
    std::deque<Task> jobs_;
};

}  // namespace nvmeofd::test
