#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "core/poller.hpp"
#include "core/workers.hpp"
#include "tests/sim/fabric/dice.hpp"

namespace nvmeofd::sim {

/// A poller that is run one turn at a time. It goes to sleep as it would on a thread, and takes no
/// turn until a descriptor or a timer wakes it, so a lost wakeup shows as a hang.
class Loop {
public:
    explicit Loop(const Clock& clock) : poller_(clock) {}

    Poller& poller() { return poller_; }

    /// False if it is asleep and nothing wakes it.
    bool step();
    void wake() { asleep_ = false; }

    /// When it wanted to be woken as it last fell asleep. Any thread may ask.
    Time deadline() const { return deadline_.load(std::memory_order_relaxed); }

    /// A loop that is held takes no turns, like a thread that is not scheduled.
    void hold(bool held = true) { held_.store(held, std::memory_order_relaxed); }

private:
    Poller poller_;
    bool asleep_ = false;
    std::atomic<bool> held_ = false;
    std::atomic<Time> deadline_{Time::max()};
};

/// Workers whose jobs run one at a time, in a seeded order.
class Jobs final : public Workers {
public:
    explicit Jobs(uint64_t seed) : dice_(seed) {}

    void run(Task job) override;
    bool step();
    void hold(bool held = true) { held_.store(held, std::memory_order_relaxed); }

private:
    std::mutex mutex_;
    std::atomic<bool> held_ = false;
    Dice dice_;
    std::vector<Task> waiting_;
};

/// Something that takes steps: it returns whether it did anything.
using Actor = std::function<bool()>;

/// Gives each actor a thread. Its counters are relaxed, so that they order nothing for
/// ThreadSanitizer.
class Crew {
public:
    explicit Crew(const std::vector<Actor>& actors);
    ~Crew();

    /// Waits until one of them has worked since the last call, or each has looked for work afresh
    /// and found none. Returns whether it was the first.
    bool await_news();

private:
    void work(const Actor& actor, std::atomic<uint64_t>& idle_steps);

    std::atomic<bool> stopping_ = false;
    std::atomic<bool> worked_ = false;
    std::vector<std::atomic<uint64_t>> idle_steps_;
    std::vector<std::thread> threads_;
};

}  // namespace nvmeofd::sim
