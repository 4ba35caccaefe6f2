#pragma once

#include <climits>

#include "nvmf/target/request.hpp"

namespace nvmeofd::target {

/// Lets a fixed number of requests do something at once, first come first served.
class Semaphore : public boost::intrusive::list_base_hook<AutoUnlink> {
public:
    /// A poll group's semaphores that have requests waiting. It calls serve() on them every turn.
    using Congested = boost::intrusive::list<Semaphore, boost::intrusive::constant_time_size<false>>;

    /// `admit` continues a request that has waited.
    Semaphore(unsigned places, Congested& congested, void (*admit)(Request&) = proceed)
        : free_(places), congested_(congested), admit_(admit) {}

    /// When the wait ends, call enter() before waiting for anything else.
    [[gnu::always_inline]] Progress wait_for_place(Request& request) {
        if (free_ > for_waiters_) [[likely]] {
            return at_once;
        }
        enqueue(request);
        return later;
    }

    void enter() { --free_; }
    void leave() { ++free_; }

    /// Resumes waiting requests while there is room. Returns whether there were any.
    bool serve() {
        bool any = false;
        for (; free_ && !waiting_.empty(); any = true) admit_(pop_first(waiting_));
        if (waiting_.empty()) for_waiters_ = 0;
        return any;
    }

    bool has_waiters() const { return !waiting_.empty(); }

    class Place {
    public:
        explicit Place(Semaphore& semaphore) : semaphore_(semaphore) { semaphore_.enter(); }
        Place(const Place&) = delete;
        Place& operator=(const Place&) = delete;
        ~Place() { semaphore_.leave(); }

    private:
        Semaphore& semaphore_;
    };

private:
    [[gnu::noinline]] void enqueue(Request& request) {
        waiting_.push_back(request);
        for_waiters_ = UINT_MAX;
        if (!is_linked()) congested_.push_back(*this);
    }

    unsigned free_;
    unsigned for_waiters_ = 0;  ///< the places that a new request may not take: none, or all
    Congested& congested_;
    void (*admit_)(Request&);
    WaitList waiting_;
};

}  // namespace nvmeofd::target
