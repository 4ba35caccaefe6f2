#include "daemon/process/poller_thread.hpp"

#include <pthread.h>

#include "core/log.hpp"

namespace nvmeofd::process {

void PollerThread::start() {
    thread_ = std::thread([this] { run(); });
}

void PollerThread::join() {
    if (!thread_.joinable()) return;
    poller_.stop();
    thread_.join();
}

void PollerThread::run() {
    pthread_setname_np(pthread_self(), (settings_.cpu ? "poller-" + settings_.name : settings_.name).c_str());
    pinned_ = settings_.cpu && run_only_on({*settings_.cpu});
    if (settings_.cpu && !pinned_) {
        // A machine that has lost a CPU should still serve, if more slowly.
        log::warning("poller {} runs unpinned, as CPU {} is absent or not allowed; correct pollers.cpus",
                     settings_.name, *settings_.cpu);
    }
    try {
        poller_.run(settings_.spin);
    } catch (const std::exception& error) {
        log::error("poller {} cannot go on: {}", settings_.name, error.what());
        std::abort();
    }
}

void PollerThread::ping() {
    if (!answered_.exchange(false)) return;
    pinged_ = poller_.clock().now();
    poller_.post([this] { answered_ = true; });
}

control::PollerState PollerThread::state() const {
    return {.name = settings_.name,
            .is_io = settings_.cpu.has_value(),
            .cpu = pinned_ ? settings_.cpu : std::nullopt,
            .responsive = answered_ || poller_.clock().now() - pinged_ < control::poller_timeout,
            .load = poller_.load()};
}

}  // namespace nvmeofd::process
