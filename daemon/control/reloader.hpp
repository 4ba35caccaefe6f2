#pragma once

#include "daemon/control/change_queue.hpp"
#include "daemon/control/draft.hpp"
#include "daemon/control/plan.hpp"
#include "daemon/control/withdrawal.hpp"

namespace nvmeofd::control {

struct ReloadOptions {
    bool dry_run = false;
    bool force = false;
};

struct ReloadResult {
    std::vector<PlannedChange> changes;
    bool applied = false;
    bool needs_force = false;
    std::vector<std::string> warnings;
    Withdrawal withdrawal;
};

struct LastReload {
    Time at;
    std::optional<std::string> refusal;
    uint64_t refused = 0;  ///< since the daemon started
};

/// Validates a new configuration, probes its disks, plans the change and commits it. A failure before the
/// commit changes nothing. Run each coroutine through the ChangeQueue.
class Reloader {
public:
    using Prepare = std::function<Async<>()>;

    Reloader(Exports& exports, ChangeQueue& changes, Locations locations);

    /// Puts the first configuration in force. It must have passed check_identities().
    Async<ReloadResult> start(Configuration first);

    Async<ReloadResult> reload(ReloadOptions options);

    /// Writes the draft's files and puts them in force. Changes to other files on disk are not applied.
    /// `prepare` runs after all checks. If the change fails later, the edits are reverted.
    Async<ReloadResult> amend(const Draft& draft, bool force, Prepare prepare = {});

    const Locations& locations() const { return locations_; }
    const LastReload& last() const { return last_; }

private:
    Async<ReloadResult> read_and_apply(ReloadOptions options);
    void note_refusal(const Refusal& refusal);
    Async<Configuration> validate(const Configuration& base, const std::vector<FileEdit>& edits);
    Async<> store(const std::vector<FileEdit>& edits);
    Async<std::vector<std::string>> mistakes_on_disk(const config::Files& files);
    Async<> revert(const std::vector<FileEdit>& edits);
    Async<ReloadResult> commit(Plan& plan);

    Exports& exports_;
    ChangeQueue& changes_;
    const Locations locations_;
    LastReload last_;
    std::chrono::system_clock::time_point compared_at_;  ///< files changed before this match those in force
    std::weak_ptr<state::Cancellation> write_;  ///< lives for as long as a worker is writing drop-ins
    Withdrawal last_withdrawal_;                ///< a reload with no changes waits for these writes again
};

}  // namespace nvmeofd::control
