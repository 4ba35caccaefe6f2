#pragma once

#include "daemon/control/data_plane.hpp"
#include "daemon/disks/loop.hpp"

namespace nvmeofd::control {

/// What the other threads last told about themselves.
struct Observation {
    transport::Report report;
    std::vector<target::Usage> usage;
    Time usage_taken;
    std::vector<PollerState> pollers;
};

/// Asks the other threads, and answers in bounded time: with older figures, if one is wedged. However
/// many callers wait, each thread has at most one question from it.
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
    std::vector<Seen> next_;  ///< came after the question was put, so the answer may be too old for them
    bool report_pending_ = false;
    bool usage_pending_ = false;
    uint64_t round_ = 0;
};

}  // namespace nvmeofd::control
