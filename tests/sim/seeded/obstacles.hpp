#pragma once

#include <algorithm>
#include <atomic>

#include "tests/sim/harness/world.hpp"
#include "tests/sim/seeded/journal.hpp"

namespace nvmeofd::sim {

/// Something that is true of the target at times, as far as can be known from outside: a change
/// takes effect at some moment between doubt() and set().
class Condition {
public:
    void doubt(Journal& journal) {
        truth_ = Truth::unknown;
        drained_.reset();
        touched_ = journal.tick();
    }

    void set(Journal& journal, bool value) {
        truth_ = value ? Truth::yes : Truth::no;
        if (!value) drained_.reset();
        touched_ = journal.tick();
    }

    /// It may be true at any moment of a spell. Spells can overlap.
    void begin_spell(Journal& journal) {
        ++spells_;
        touched_ = journal.tick();
    }

    void end_spell(Journal& journal) {
        --spells_;
        touched_ = journal.tick();
    }

    /// It was true for a moment.
    void flash(Journal& journal) { touched_ = journal.tick(); }

    /// The target has said that no write which this forbids is left on the disk.
    void mark_drained() { drained_ = std::make_shared<std::atomic<bool>>(true); }
    /// The same from when `done` is set, which a poller may do.
    void mark_drained_when(std::shared_ptr<const std::atomic<bool>> done) { drained_ = std::move(done); }
    bool drained() const { return drained_ && drained_->load(std::memory_order_relaxed); }

    bool in_doubt() const { return truth_ == Truth::unknown || spells_; }
    bool certain() const { return truth_ == Truth::yes; }
    bool certain_since(Tick then) const { return certain() && touched_ < then; }
    bool possible_since(Tick then) const { return truth_ != Truth::no || spells_ || touched_ > then; }

private:
    enum class Truth { no, yes, unknown };

    Truth truth_ = Truth::no;
    std::shared_ptr<const std::atomic<bool>> drained_;
    unsigned spells_ = 0;
    Tick touched_ = 0;
};

/// What can stand in the way of a namespace's commands.
struct Obstacles {
    using ByHost = std::array<Condition, most_hosts>;

    static constexpr uint64_t blocks_when_shrunk = 16;

    Condition removed;
    Condition offline;
    Condition shrunk;
    Condition read_only;
    Condition write_protected;
    Condition flush_failed;
    std::map<target::PortId, Condition> inaccessible;
    /// The controller of this host on this port knew the namespace's id by another identity.
    std::map<std::pair<unsigned, target::PortId>, Condition> replaced;
    ByHost masked;
    ByHost may_only_read;
    ByHost fenced;
    ByHost fenced_from_reading;
    ByHost aborting;

    bool any_in_doubt() const {
        bool any = false;
        for (const Condition* one :
             {&removed, &offline, &shrunk, &read_only, &write_protected, &flush_failed})
            any |= one->in_doubt();
        for (const auto& [port, one] : inaccessible) any |= one.in_doubt();
        for (const auto& [path, one] : replaced) any |= one.in_doubt();
        for (const ByHost* each : {&masked, &may_only_read, &fenced, &fenced_from_reading, &aborting})
            any |= std::ranges::any_of(*each, &Condition::in_doubt);
        return any;
    }
};

}  // namespace nvmeofd::sim
