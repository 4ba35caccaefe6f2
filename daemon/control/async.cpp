#include "daemon/control/async.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "core/error.hpp"
#include "core/text.hpp"

namespace nvmeofd::control {

namespace asio = boost::asio;

void spawn(disks::Loop& loop, Async<> task) {
    asio::co_spawn(LoopExecutor{&loop}, std::move(task), [](const std::exception_ptr& failure) {
        if (failure) std::rethrow_exception(failure);
    });
}

Async<bool> with_timeout(Duration timeout, std::function<void(Callback)> start) {
    const auto begin = [timeout, start = std::move(start)](auto handler) {
        disks::Loop& loop = *handler.get_executor().loop;
        const auto waiting = std::make_shared<std::optional<decltype(handler)>>(std::move(handler));
        const auto resume = [waiting](bool in_time) {
            if (!*waiting) return;
            auto first = std::move(**waiting);
            waiting->reset();
            first(in_time);
        };
        if (timeout != no_timeout) loop.after(timeout, [resume] { resume(false); });
        start([&loop, resume] { loop.post([resume] { resume(true); }); });
    };
    const asio::use_awaitable_t<LoopExecutor> token;
    return asio::async_initiate<decltype(token), void(bool)>(begin, token);
}

Async<> sleep_for(Duration delay) {
    const auto never = [](const Callback&) {};
    co_await with_timeout(delay, never);
}

/// Asio destroys a coroutine when the last callback that could resume it is destroyed.
Async<> abandon() {
    return sleep_for(no_timeout);
}

Async<bool> poll_until(std::function<bool()> reached, Duration timeout) {
    const LoopExecutor executor = co_await asio::this_coro::executor;
    const Time deadline = executor.loop->now() + timeout;
    // Most waits end within a millisecond or two.
    for (Duration pause = std::chrono::microseconds(100); !reached(); pause *= 2) {
        if (executor.loop->now() >= deadline) co_return false;
        pause = std::min<Duration>(pause, std::chrono::milliseconds(20));
        co_await sleep_for(pause);
    }
    co_return true;
}

void throw_disk_timeout(const std::string& path) {
    throw Error(fmt::format(
        "{} has not answered for {} s; check that the disk, or the filesystem that it is on, is not hung",
        printable(path), answer_timeout.count()));
}

}  // namespace nvmeofd::control
