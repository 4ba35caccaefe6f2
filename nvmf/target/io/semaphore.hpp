#pragma once

#include "nvmf/target/request.hpp"

namespace nvmeofd::target {

/// Lets a fixed number of requests do something at once, first come first served.
class Turnstile
    : public boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
public:
    /// A shard's turnstiles that have requests waiting. It calls serve() on them every turn.
    using Congested = boost::intrusive::list<Turnstile, boost::intrusive::constant_time_size<false>>;

    /// `admit` continues a request that has waited.
    Turnstile(unsigned places, Congested& congested, void (*admit)(Request&) = proceed)
        : free_(places), congested_(congested), admit_(admit) {}

    /// Once this is over, call enter() before waiting for anything else.
    [[gnu::always_inline]] Progress wait_for_place(Request& request) {
        if (free_ && !is_linked()) [[likely]] {
            return at_once;
        }
        join_line(request);
        return later;
    }

    void enter() { --free_; }
    void leave() { ++free_; }

    /// Returns whether any request went on.
    bool serve() {
        bool any = false;
        for (; free_ && !waiting_.empty(); any = true) admit_(pop_first(waiting_));
        return any;
    }

    bool has_waiters() const { return !waiting_.empty(); }

    class Place {
    public:
        explicit Place(Turnstile& turnstile) : turnstile_(turnstile) { turnstile_.enter(); }
        Place(const Place&) = delete;
        Place& operator=(const Place&) = delete;
        ~Place() { turnstile_.leave(); }

    private:
        Turnstile& turnstile_;
    };

private:
    [[gnu::noinline]] void join_line(Request& request) {
        waiting_.push_back(request);
        if (!is_linked()) congested_.push_back(*this);
    }

    unsigned free_;
    Congested& congested_;
    void (*admit_)(Request&);
    WaitList waiting_;
};

}  // namespace nvmeofd::target
