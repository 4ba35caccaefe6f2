#pragma once

#include "tests/sim/seeded/obstacles.hpp"

namespace nvmeofd::sim {

const target::Registrant* registration_of(const target::NamespaceRecord& record, unsigned host);

/// Follows a namespace's record through its store, and sets the obstacles that come of it. A record is
/// saved before it takes effect, so it makes no difference whether its command is answered or lost.
class RecordHistory {
public:
    using Test = std::function<bool(const target::NamespaceRecord&)>;

    RecordHistory(Journal& journal, const ModelStore& store, Obstacles& obstacles)
        : journal_(journal), store_(store), obstacles_(obstacles) {}

    /// Puts in doubt whatever the records that were saved since the last call change. Returns the
    /// number of the latest.
    size_t catch_up();
    const target::NamespaceRecord& latest() const { return records_.back(); }

    /// For when the target is at rest: the latest is in force.
    void confirm_all();

    enum class Verdict { never_saved, superseded, holds };

    /// For a command that has succeeded, and so has left a record that passes `outcome`. `known` was the
    /// latest when it was sent.
    Verdict confirm(size_t known, const Test& outcome);

private:
    template <class Visit>
    void for_each_condition(Visit visit);
    void confirm_latest();

    Journal& journal_;
    const ModelStore& store_;
    Obstacles& obstacles_;
    std::vector<target::NamespaceRecord> records_{1};
    size_t in_force_ = 0;
};

}  // namespace nvmeofd::sim
