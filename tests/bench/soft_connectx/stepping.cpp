#include "tests/bench/soft_connectx/stepping.hpp"

#include <sched.h>

#include <csignal>
#include <thread>

#include "tests/bench/soft_connectx/host.hpp"

namespace bench::soft_connectx {
namespace {

using namespace std::chrono_literals;
constexpr auto timeout = 15s;

constinit std::atomic<bool> started;
constinit std::atomic<bool> target_steps;

/// Not inlined: instructions.py tells the card's calls into the C library from the target's by the caller's
/// name.
[[gnu::noinline]] bool step(bool by_target) {
    if (!started.load(std::memory_order_acquire)) return false;
    const std::unique_lock guard(card().lock, std::try_to_lock);
    if (!guard) return false;  // another thread is at it, or this one reads the clock from within
    if (by_target) target_steps.store(true, std::memory_order_relaxed);
    const bool completed = card().step();
    host().advance();
    return completed;
}

void check_for_stall() {
    static uint64_t completions;
    static auto since = std::chrono::steady_clock::now();
    const std::lock_guard guard(card().lock);
    const auto now = std::chrono::steady_clock::now();
    if (completions != card().counts.completions || !host().expects_progress()) since = now;
    completions = card().counts.completions;
    if (now - since < timeout) return;
    card().describe();
    fail("nothing has completed for 15 seconds");
}

/// It keeps out of the way for as long as the target's threads do the stepping.
[[noreturn]] void run() {
    await_start();
    started = true;
    for (;;) {
        const bool needed = !target_steps.exchange(false);
        if (needed) step(false);
        check_for_stall();
        std::this_thread::sleep_for(needed ? 100us : 2ms);
    }
}

}  // namespace

void start_stepping() {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);  // signals are for the target's threads
    std::thread(run).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace bench::soft_connectx

// These pass a call on, so they are outside the namespace: what they call counts as the target's.

static int (*provider_poll)(ibv_cq*, int, ibv_wc*);

static int step_and_poll(ibv_cq* queue, int most, ibv_wc* out) {
    bench::soft_connectx::step(true);
    return provider_poll(queue, most, out);
}

void bench::soft_connectx::step_before_polls(ibv_context& context) {
    provider_poll = std::exchange(context.ops.poll_cq, step_and_poll);
}

extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
    bench::soft_connectx::step(true);
    return REAL(clock_gettime)(clock, time);
}

extern "C" int sched_yield() noexcept {
    return bench::soft_connectx::step(true) ? 0 : REAL(sched_yield)();
}
