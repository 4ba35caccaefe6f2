#pragma once

#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "core/storage/disk.hpp"
#include "nvmf/target/reservations/record.hpp"
#include "tests/sim/fabric/dice.hpp"

namespace nvmeofd::sim {

/// A disk with a volatile cache that does its operations in a seeded order, one in each step(). It
/// reads and fills a buffer in that step, never earlier. A caller that breaks the rules of
/// storage::Channel ends the process.
///
/// It belongs to the thread that steps it; the disks that open() returns are for any thread.
class ModelDisk {
public:
    /// Counts the changes to the contents, from 1.
    using Serial = uint64_t;

    struct Submission {
        storage::Operation operation;
        uint64_t offset;
    };

    ModelDisk(uint64_t bytes, uint64_t seed);
    ModelDisk(const ModelDisk&) = delete;
    ModelDisk& operator=(const ModelDisk&) = delete;

    /// Another opening of the same contents.
    std::shared_ptr<storage::Disk> open();
    bool is_open() const;

    bool step();

    /// Holds back every operation, or lets all go on, those of stall_next() too.
    void stall(bool stalled = true);
    /// Holds back the next such operation to be submitted, while others overtake it.
    void stall_next(storage::Operation operation);
    /// Makes the `nth` such operation from now end in `outcome`, without effect.
    void fail(storage::Operation operation, storage::Outcome outcome = storage::Outcome::failed,
              unsigned nth = 1);
    void cancel_faults() { faults_.clear(); }

    size_t in_flight() const;
    /// What has been submitted since the last call, whether it has ended or not.
    std::vector<Submission> take_submissions();
    /// Every operation that has ended, as it was submitted, with its outcome.
    const std::vector<storage::Io>& history() const { return history_; }
    uint64_t failures() const { return failures_; }
    bool flush_failed_since_opening() const { return flush_failed_; }

    std::span<std::byte> contents() { return contents_; }
    /// Whether the range would survive a loss of power as it is now.
    bool is_stable(uint64_t offset, uint64_t length) const;
    /// Whether change `serial` to the sector at `offset`, or a later one, would.
    bool holds_for_good(uint64_t offset, Serial serial) const;
    Serial flushed_through() const { return flushed_through_; }

    /// Runs after each change to the contents.
    std::function<void(uint64_t offset, uint64_t length, Serial)> on_change;

    storage::Geometry geometry;
    bool offloads_copy = false;
    bool discards = true;         ///< a discard leaves zeroes; otherwise it does nothing
    bool reports_zeroes = false;  ///< a read of nothing but zeroes leaves the buffer as it was

private:
    class Opening;
    class Lane;

    struct Submitted {
        storage::Io* io;
        Lane* lane;
        Serial changes_before;
        bool stalled;
    };

    struct PlannedFault {
        storage::Operation operation;
        storage::Outcome outcome;
        unsigned countdown;
    };

    struct Sector {
        Serial changed = 0;
        Serial written_through = 0;
    };

    void submit(Lane& lane, storage::Io& io);
    storage::Outcome planned_outcome(storage::Operation operation);
    storage::Outcome perform(const Submitted& submitted);
    void change(const storage::Io& io, const std::byte* source);

    mutable std::mutex mutex_;
    Dice dice_;
    std::vector<std::byte> contents_;
    std::vector<Sector> sectors_;
    Serial changes_ = 0;
    Serial flushed_through_ = 0;
    std::vector<Submitted> submitted_;
    std::vector<Submission> submissions_;
    std::vector<storage::Io> history_;
    std::vector<PlannedFault> faults_;
    std::vector<storage::Operation> to_stall_;
    bool stalled_ = false;
    bool flush_failed_ = false;
    uint64_t failures_ = 0;
    unsigned openings_ = 0;
};

/// Keeps a namespace's record as a state directory would.
class ModelStore final : public target::RecordStore {
public:
    void save(const target::NamespaceRecord& record) override;
    target::NamespaceRecord saved() const;
    /// Every record that has been saved, oldest first, but for the first `known`.
    std::vector<target::NamespaceRecord> saved_after(size_t known) const;
    void fail_next_save(bool fail = true);

private:
    mutable std::mutex mutex_;
    std::vector<target::NamespaceRecord> saved_;
    bool failing_ = false;
};

}  // namespace nvmeofd::sim
