#include "core/poller.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <span>

#include "core/error.hpp"

namespace nvmeofd {
namespace {

using namespace std::chrono_literals;

/// The longest that a busy poller delays a helper thread on its CPU.
constexpr Duration longest_precedence = 20us;

FileDescriptor create_epoll() {
    FileDescriptor epoll(epoll_create1(EPOLL_CLOEXEC));
    if (!epoll) throw_errno("cannot create an epoll descriptor");
    return epoll;
}

Duration processor_time_of_this_thread() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace

void Timer::start_at(Time deadline) {
    cancel();
    entry_ = poller_.timers_.emplace(deadline, this);
    poller_.first_deadline_ = std::min(poller_.first_deadline_, deadline);
}

void Timer::start(Duration delay) {
    start_at(poller_.clock().now() + delay);
}

void Timer::cancel() {
    if (entry_) poller_.timers_.erase(*entry_);
    entry_.reset();
}

Watch::Watch(Poller& poller, int descriptor, std::function<void()> readable)
    : poller_(poller), descriptor_(descriptor), readable_(std::move(readable)) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
    if (epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_ADD, descriptor, &event)) {
        throw_errno("cannot watch a descriptor");
    }
    poller_.watches_[descriptor] = this;
}

Watch::~Watch() {
    epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_DEL, descriptor_, nullptr);
    poller_.watches_.erase(descriptor_);
}

Poller::Poller(const Clock& clock)
    : clock_(clock),
      now_(clock.now()),
      epoll_(create_epoll()),
      mailbox_watch_(*this, mailbox_.descriptor(), [this] { mailbox_.acknowledge_wakeup(); }),
      created_(now_) {}

bool Poller::turn() {
    now_ = clock_.now();
    bool worked = false;
    if (mailbox_.has_mail()) [[unlikely]] {
        mailbox_.deliver();
        worked = true;
    }
    if (now_ >= first_deadline_) [[unlikely]] {
        expire_timers();
        worked = true;
    }
    for (Source* source : sources_) worked |= source->poll();
    return worked;
}

void Poller::expire_timers() {
    // Bounded, so that a timer which restarts itself in the past cannot hold the turn.
    for (size_t left = timers_.size(); left && !timers_.empty() && timers_.begin()->first <= now_; --left) {
        Timer& timer = *timers_.begin()->second;
        timer.cancel();
        timer.expired_();
    }
    first_deadline_ = next_deadline().value_or(Time::max());
}

std::optional<Time> Poller::next_deadline() const {
    if (timers_.empty()) return std::nullopt;
    return timers_.begin()->first;
}

bool Poller::arm() {
    for (Source* source : sources_) source->arm();
    return !turn() && mailbox_.arm();
}

bool Poller::sleep(Duration limit) {
    const Time start = clock_.now();
    const std::optional<Time> deadline = next_deadline();
    if (deadline) limit = std::clamp(*deadline - start, Duration::zero(), limit);
    {
        const std::lock_guard lock(load_mutex_);
        asleep_since_ = start;
    }
    const bool woken = wait_for_descriptors(limit);
    return woken || (deadline && *deadline <= now_);
}

bool Poller::wait_for_descriptors(Duration limit) {
    int limit_ms = -1;
    if (limit < 1h) limit_ms = static_cast<int>(limit / 1ms);
    if (limit > 0ms && limit < 1ms) {
        // epoll_wait counts in milliseconds, which is too coarse for rate limits.
        pollfd all{.fd = epoll_.get(), .events = POLLIN};
        const timespec timeout{.tv_nsec = limit.count()};
        ppoll(&all, 1, &timeout, nullptr);
    } else if (limit >= 1h && limit != Duration::max()) {
        limit_ms = 1h / 1ms;
    }
    std::array<epoll_event, 16> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), limit_ms);
    const bool interrupted = count < 0 && errno == EINTR;  // io_uring's task work does that
    if (count < 0 && !interrupted) throw_errno("cannot wait for events");

    now_ = clock_.now();
    {
        const std::lock_guard lock(load_mutex_);
        slept_ += now_ - *std::exchange(asleep_since_, std::nullopt);
        ++sleeps_;
    }
    for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
        // An earlier callback may have destroyed this watch, and so may its own.
        const auto watch = watches_.find(event.data.fd);
        if (watch != watches_.end()) std::function(watch->second->readable_)();
    }
    return count != 0;
}

void Poller::give_way_soon() {
    give_way_by_ = std::min(give_way_by_, now_ + longest_precedence);
}

/// Yields the CPU to other threads. Returns false, without yielding, if the CPU is contended.
bool Poller::give_way() {
    give_way_by_ = Time::max();
    if (spin_.contended(now_)) return false;
    const Time left = clock_.now();
    sched_yield();
    spin_.yielded(left, clock_.now());
    return true;
}

bool Poller::spin_for_work() {
    for (const Time end = now_ + spin_.length(); now_ < end && give_way();) {
        if (turn()) return true;
    }
    return false;
}

void Poller::wait_for_work() {
    const Time idle_since = now_;
    if (spin_for_work()) return;
    const bool measuring = spin_.wants_sleep_cost();
    const Duration used_before = measuring ? processor_time_of_this_thread() : Duration::zero();
    if (!arm()) return;
    give_way_by_ = Time::max();
    sleep();
    spin_.slept(now_ - idle_since);
    if (measuring) spin_.sleep_cost(processor_time_of_this_thread() - used_before);
}

void Poller::run(const Spin& spin) {
    spin_ = spin;
    while (!stopping_) {
        if (!turn()) {
            wait_for_work();
        } else if (now_ >= give_way_by_) [[unlikely]] {
            give_way();
        }
    }
    stopping_ = false;
}

Poller::Load Poller::load() const {
    const std::lock_guard lock(load_mutex_);
    return {.busy = asleep_since_.value_or(clock_.now()) - created_ - slept_, .sleeps = sleeps_};
}

}  // namespace nvmeofd
