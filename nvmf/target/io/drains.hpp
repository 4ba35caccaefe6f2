#pragma once

#include <functional>
#include <list>

#include "core/poller.hpp"
#include "nvmf/target/request.hpp"
#include "nvmf/target/target.hpp"

namespace nvmeofd::target {

/// One poll group's part of Target::when_drained().
///
/// Access is checked again before a write is submitted, so only writes already at a disk can still land.
/// Those are polled on a timer, which adds no cost to other writes.
class Drains {
public:
    explicit Drains(PollGroup& poll_group);

    /// Calls `done` once the withdrawn writes in `scope` that a disk has now have ended.
    void start(const DrainScope& scope, std::function<void()> done);

private:
    /// Requests are reused and freed, so the pointer alone does not name a command.
    struct Write {
        uint64_t queue;
        const Request* request;
        uint32_t generation;
        Time arrived;
    };

    struct Drain {
        std::vector<Write> writes;
        std::function<void()> done;
    };

    bool has_ended(const Write& write) const;
    void check();

    PollGroup& poll_group_;
    std::list<Drain> drains_;
    Timer checking_;
    Duration delay_{};
};

}  // namespace nvmeofd::target
