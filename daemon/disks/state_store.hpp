#pragma once

#include <functional>

#include "daemon/disks/loop.hpp"
#include "daemon/disks/records.hpp"
#include "daemon/state/directory.hpp"

namespace nvmeofd::disks {

/// Holds the state in memory and saves it. One write runs at a time, and the next includes all changes made
/// meanwhile. A failed write is retried until it succeeds. A write that has not returned within
/// state::write_timeout counts as failed, and is cancelled.
class StateStore {
public:
    /// `problem` is empty if the state is on stable media.
    using Saved = std::function<void(const std::string& problem)>;

    /// This process must have locked `directory`, and read `loaded` from it.
    StateStore(Loop& loop, Workers& workers, state::Directory directory, state::State loaded);

    /// Without a directory, for the reason given: nothing can be saved.
    StateStore(Loop& loop, Workers& workers, std::string problem);

    /// Null if there is none. Any thread may use it.
    const state::Directory* directory() const { return directory_ ? &*directory_ : nullptr; }

    /// Null without a directory.
    const std::shared_ptr<Records>& records() const { return records_; }

    /// Call save() after changing it.
    state::State& current() { return current_; }
    const state::State& current() const { return current_; }
    const state::State& durable() const { return *durable_; }

    /// `saved` runs later, on the loop. Nothing is written unless something has changed, or the last
    /// write failed. While a write is stuck, it fails at once.
    void save(Saved saved = {});

    /// Writes the state even if it is unchanged, to test that the directory is writable.
    void verify();

    /// From the first call on, records that neither the state nor these identifiers name are deleted.
    void set_configured_identifiers(std::function<std::set<std::string>()> identifiers);

    const std::string& problem() const { return problem_; }
    bool idle() const { return !busy_ && !stuck_; }

private:
    struct Write;

    void write();
    void written(const Write& write, const std::string& problem);
    void give_up(const Write& write);
    void finish(const std::vector<Saved>& waiting, const std::string& problem);
    void plan_deletion();
    void delete_unnamed_records();
    std::vector<std::string> unnamed(const std::vector<std::string>& names) const;

    Loop& loop_;
    Workers& workers_;
    const std::optional<state::Directory> directory_;
    const std::shared_ptr<Records> records_;
    std::shared_ptr<state::StateEncoder> encoder_ =
        std::make_shared<state::StateEncoder>();  ///< the one writing worker's
    state::State current_;
    std::shared_ptr<state::State> durable_;
    std::shared_ptr<state::State> spare_;  ///< the durable one before it, which becomes the next snapshot
    std::vector<Saved> waiting_;
    std::string problem_;
    std::function<std::set<std::string>()> configured_;
    bool busy_ = false;
    bool stuck_ = false;  ///< a write that was given up has yet to return
    bool must_write_ = false;
    bool retry_planned_ = false;
    bool deletion_planned_ = false;
};

}  // namespace nvmeofd::disks
