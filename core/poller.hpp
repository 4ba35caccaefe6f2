#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>

#include "core/clock.hpp"
#include "core/mailbox.hpp"
#include "core/spin.hpp"

namespace nvmeofd {

class Poller;

/// Work that a poller looks for on every turn.
class Source {
public:
    virtual ~Source() = default;

    /// Does what is ready, without blocking. Returns whether there was anything.
    virtual bool poll() = 0;

    /// Makes sure that new work makes a watched descriptor readable. The poller takes one more turn
    /// before it sleeps, which finds whatever came just before.
    virtual void arm() = 0;
};

/// Calls back on its poller's thread at a deadline. If the callback destroys the timer, it must do so last.
class Timer {
public:
    Timer(Poller& poller, std::function<void()> expired) : poller_(poller), expired_(std::move(expired)) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { cancel(); }

    /// Both replace an earlier setting.
    void start_at(Time deadline);
    void start(Duration delay);
    void cancel();
    bool running() const { return entry_.has_value(); }

private:
    friend class Poller;
    using Schedule = std::multimap<Time, Timer*>;

    Poller& poller_;
    std::function<void()> expired_;
    std::optional<Schedule::iterator> entry_;
};

/// Wakes a sleeping poller, and calls back, while a descriptor is readable. A poller that has work
/// does not look at descriptors. Destroy the watch before closing the descriptor.
class Watch {
public:
    Watch(Poller& poller, int descriptor, std::function<void()> readable);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

private:
    friend class Poller;

    Poller& poller_;
    int descriptor_;
    std::function<void()> readable_;
};

/// One thread's event loop. It creates no thread: its owner calls run(), or turn(), arm() and
/// sleep() by hand. Only post(), stop() and load() may be called from other threads.
class Poller {
public:
    /// Time spent outside sleep(), and how often it slept.
    struct Load {
        Duration busy{};
        uint64_t sleeps = 0;
    };

    explicit Poller(const Clock& clock);

    /// A source's poll() may add and remove other sources.
    void add(Source& source) { sources_.push_back(&source); }
    void remove(Source& source) { std::erase(sources_, &source); }

    void post(Task message) { mailbox_.post(std::move(message)); }

    /// The time at which this turn began.
    Time now() const { return now_; }
    const Clock& clock() const { return clock_; }

    /// Runs messages, due timers and every source once. Returns whether any had work.
    bool turn();

    /// Makes the poller yield its CPU soon even if it stays busy. A source calls this when it waits for a
    /// thread on the same CPU.
    void give_way_soon();

    /// Whether its settings and the other threads on its CPU allow that.
    bool may_spin_for(Duration length) const { return spin_.longest() >= length && !spin_.contended(now_); }

    /// For a caller that takes the turns itself, instead of run().
    void set_spin(const Spin& spin) { spin_ = spin; }

    /// Arms every source and takes one more turn. Returns whether it is safe to sleep.
    bool arm();

    /// Waits for a descriptor, a message or a timer, at most for `limit`. Returns whether one came.
    bool sleep(Duration limit = Duration::max());

    std::optional<Time> next_deadline() const;

    /// Loops until stop(). When idle, it polls for as long as `spin` says, yielding the CPU between turns.
    void run(const Spin& spin = Spin());
    void stop() {
        post([this] { stopping_ = true; });
    }

    Load load() const;

private:
    friend class Timer;
    friend class Watch;

    void expire_timers();
    bool wait_for_descriptors(Duration limit);
    bool give_way();
    bool spin_for_work();
    void wait_for_work();

    const Clock& clock_;
    Time now_;
    Mailbox mailbox_;
    FileDescriptor epoll_;
    std::list<Source*> sources_;
    Timer::Schedule timers_;
    Time first_deadline_ = Time::max();
    std::map<int, Watch*> watches_;
    Watch mailbox_watch_;
    bool stopping_ = false;
    Time give_way_by_ = Time::max();
    Spin spin_;

    const Time created_;
    mutable std::mutex load_mutex_;
    Duration slept_{};
    std::optional<Time> asleep_since_;
    uint64_t sleeps_ = 0;
};

}  // namespace nvmeofd
