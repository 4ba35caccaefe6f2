#pragma once

#include <functional>

#include "daemon/disks/loop.hpp"
#include "daemon/state/directory.hpp"

namespace nvmeofd::disks {

/// The state in memory, and its way to the disk: one write at a time, which carries every change that
/// was made while the one before it ran. A write that fails is tried again until it works.
class Keeper {
public:
    /// `problem` is empty if the state is on stable media.
    using Saved = std::function<void(const std::string& problem)>;

    /// Over a directory that this process has locked, and `loaded` from.
    Keeper(Loop& loop, Workers& workers, state::Directory directory, state::State loaded);

    /// Without a directory, for the reason given: nothing can be saved.
    Keeper(Loop& loop, Workers& workers, std::string problem);

    /// Null if there is none. Any thread may use it.
    const state::Directory* directory() const { return directory_ ? &*directory_ : nullptr; }

    /// Call save() after changing it.
    state::State& current() { return current_; }
    const state::State& current() const { return current_; }
    const state::State& durable() const { return *durable_; }

    /// `saved` runs later, on the loop. Nothing is written unless something has changed, or the last
    /// write failed.
    void save(Saved saved = {});

    /// Writes even so, to find out whether it can be done.
    void verify();

    const std::string& problem() const { return problem_; }
    bool idle() const { return !busy_; }

private:
    void write();
    void finish(const std::vector<Saved>& waiting, const std::string& problem);

    Loop& loop_;
    Workers& workers_;
    const std::optional<state::Directory> directory_;
    state::State current_;
    std::shared_ptr<const state::State> durable_;
    std::vector<Saved> waiting_;
    std::string problem_;
    bool busy_ = false;
    bool must_write_ = false;
    bool retry_planned_ = false;
};

}  // namespace nvmeofd::disks
