#pragma once

#include "daemon/control/data_plane.hpp"
#include "daemon/disks/loop.hpp"

namespace nvmeofd::control {

/// The latest statistics from the listener and the pollers.
struct Observation {
    transport::Report report;
    std::vector<target::Usage> usage;
    Time usage_taken;
    std::vector<PollerState> pollers;
};

/// Collects statistics from the other threads in bounded time. If a thread hangs, its previous figures are
/// used. Each thread has at most one request outstanding, however many callers wait.
class Observer {
public:
    using Seen = std::function<void(const Observation&)>;

    Observer(disks::Loop& loop, DataPlane& data_plane) : loop_(loop), data_plane_(data_plane) {}

    void observe(Seen seen);

private:
    void ask();
    void answered();
    void answer();

    disks::Loop& loop_;
    DataPlane& data_plane_;
    Observation latest_;
    std::vector<Seen> waiting_;
    std::vector<Seen> next_;  ///< arrived after the request was sent, so they need a fresh one
    bool report_pending_ = false;
    bool usage_pending_ = false;
    uint64_t round_ = 0;
};

}  // namespace nvmeofd::control
