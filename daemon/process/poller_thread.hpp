#pragma once

#include <thread>

#include "daemon/control/data_plane.hpp"
#include "daemon/process/resources.hpp"

namespace nvmeofd::process {

/// A poller, the thread that runs it, and a check that it still answers.
class PollerThread {
public:
    struct Settings {
        std::string name;
        std::optional<unsigned> cpu;  ///< set for an I/O poller, which is pinned
        Spin spin = Spin();
    };

    PollerThread(const Clock& clock, Settings settings) : settings_(std::move(settings)), poller_(clock) {}
    ~PollerThread() { join(); }

    Poller& poller() { return poller_; }

    void start();
    void join();

    /// Sends a message, unless the last is still unanswered. This and state() are for one thread.
    void ping();
    control::PollerState state() const;

private:
    void run();

    const Settings settings_;
    Poller poller_;
    std::thread thread_;
    std::atomic<bool> pinned_ = false;
    std::atomic<bool> answered_ = true;
    Time pinged_{};
};

}  // namespace nvmeofd::process
