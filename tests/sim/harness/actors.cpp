#include "tests/sim/harness/actors.hpp"

namespace nvmeofd::sim {

bool Loop::step() {
    if (held_.load(std::memory_order_relaxed)) return false;
    if (asleep_) {
        asleep_ = !poller_.sleep(Duration::zero());
        return !asleep_;
    }
    if (!poller_.turn() && poller_.arm()) {
        asleep_ = true;
        deadline_.store(poller_.next_deadline().value_or(Time::max()), std::memory_order_relaxed);
    }
    return true;
}

void Jobs::run(Task job) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(job));
}

bool Jobs::step() {
    std::unique_lock lock(mutex_);
    if (waiting_.empty() || held_.load(std::memory_order_relaxed)) return false;
    std::swap(dice_.pick(waiting_), waiting_.back());
    Task job = std::move(waiting_.back());
    waiting_.pop_back();
    lock.unlock();
    job();
    return true;
}

Crew::Crew(const std::vector<Actor>& actors) : idle_steps_(actors.size()) {
    for (size_t index = 0; index < actors.size(); ++index) {
        threads_.emplace_back([this, actor = actors[index], index] { work(actor, idle_steps_[index]); });
    }
}

Crew::~Crew() {
    stopping_.store(true, std::memory_order_relaxed);
    for (std::thread& thread : threads_) thread.join();
}

void Crew::work(const Actor& actor, std::atomic<uint64_t>& idle_steps) {
    while (!stopping_.load(std::memory_order_relaxed)) {
        if (actor()) {
            worked_.store(true, std::memory_order_relaxed);
        } else {
            idle_steps.fetch_add(1, std::memory_order_relaxed);
            std::this_thread::yield();
        }
    }
}

bool Crew::await_news() {
    // Twice round: an actor that was at work during the first may have woken one before it.
    for (int round = 0; round < 2; ++round) {
        std::vector<uint64_t> before(idle_steps_.size());
        for (size_t i = 0; i < before.size(); ++i) before[i] = idle_steps_[i].load(std::memory_order_relaxed);
        for (size_t i = 0; i < before.size(); ++i) {
            // The step that is under way may have looked too early, so wait for the one after it.
            while (idle_steps_[i].load(std::memory_order_relaxed) < before[i] + 2) {
                if (worked_.exchange(false, std::memory_order_relaxed)) return true;
                std::this_thread::yield();
            }
        }
    }
    return worked_.exchange(false, std::memory_order_relaxed);
}

}  // namespace nvmeofd::sim
