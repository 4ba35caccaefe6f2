#pragma once

#include <utility>  // Asio 1.74 uses it without including it

#include <boost/asio/awaitable.hpp>
#include <functional>

#include "daemon/disks/backing_disk.hpp"

/// Coroutines on the control thread. They are Asio's, but run on a Loop, so that tests can set the clock.
///
/// GCC 12 destroys a lambda or an aggregate twice if it is a temporary in a co_await expression. Give it a
/// name in an earlier statement.
namespace nvmeofd::control {

/// How long a command waits for a disk, or for the commands on it, before it fails.
inline constexpr std::chrono::seconds answer_timeout(10);
inline constexpr Duration no_timeout = Duration::max();

struct LoopExecutor {
    template <class Function>
    void execute(Function function) const {
        loop->post(std::move(function));
    }
    static constexpr auto query(boost::asio::execution::blocking_t) {
        return boost::asio::execution::blocking.never;
    }
    bool operator==(const LoopExecutor&) const = default;

    disks::Loop* loop;
};

/// It starts when it is awaited. Reference arguments have to live until it ends.
template <class T = void>
using Async = boost::asio::awaitable<T, LoopExecutor>;

/// Starts `task` in a later turn of the loop. An exception from it leaves the loop.
void spawn(disks::Loop& loop, Async<> task);

using Callback = std::function<void()>;

/// Calls `start`, and waits until any thread calls the callback that `start` is given. Returns false if
/// `timeout` passes first. Boost 1.74 cannot cancel a coroutine, so the operation goes on unobserved.
Async<bool> with_timeout(Duration timeout, std::function<void(Callback)> start);

Async<> sleep_for(Duration delay);

/// Ends the calling coroutine and its callers without resuming them.
Async<> abandon();

/// Returns false if `reached` does not hold within `timeout`.
Async<bool> poll_until(std::function<bool()> reached, Duration timeout);

/// A function that runs on a worker, and its result. It may be dropped while the function is still running.
template <class T>
class Job {
public:
    Job(const disks::Services& services, std::function<T()> work) {
        disks::in_background(services.workers, services.loop, std::move(work),
                             [state = state_](disks::Result<T> result) {
                                 state->result = std::move(result);
                                 if (state->wake) state->wake();
                             });
    }

    bool has_ended() const { return state_->result.has_value(); }

    /// Returns whether the function has ended.
    Async<bool> wait(Duration timeout) const {
        const auto start = [this](const Callback& wake) { state_->wake = wake; };
        if (!state_->result && timeout > Duration::zero()) co_await with_timeout(timeout, start);
        state_->wake = nullptr;
        co_return state_->result.has_value();
    }

    /// Waits without a limit. Returns or throws what the function did.
    Async<T> result() const {
        co_await wait(no_timeout);
        co_return state_->result->take();
    }

private:
    struct State {
        std::optional<disks::Result<T>> result;
        Callback wake;
    };

    std::shared_ptr<State> state_ = std::make_shared<State>();
};

[[noreturn]] void throw_disk_timeout(const std::string& path);

/// Runs `work`, which touches the disk at `path` and so may never return. Throws after answer_timeout.
template <class Work, class T = std::invoke_result_t<Work>>
Async<T> ask_disk(const disks::Services& services, const std::string& path, const Work& work) {
    const Job<T> job(services, work);
    if (!co_await job.wait(answer_timeout)) throw_disk_timeout(path);
    co_return co_await job.result();
}

}  // namespace nvmeofd::control
