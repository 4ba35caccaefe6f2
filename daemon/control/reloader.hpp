#pragma once

#include "daemon/control/change_queue.hpp"
#include "daemon/control/draft.hpp"
#include "daemon/control/file_check.hpp"
#include "daemon/control/plan.hpp"
#include "daemon/control/withdrawal.hpp"

namespace nvmeofd::control {

/// What every command that changes something takes. A dry run makes all the checks, and fails as they do.
struct ChangeOptions {
    bool dry_run = false;
    bool force = false;
    bool checks_other_files = true;  ///< for a warning, at a cost that grows with their number
};

/// What connected hosts may lose only by force.
enum class Guard { disks, disks_and_paths };

struct ReloadResult {
    std::vector<PlannedChange> changes;
    bool applied = false;
    bool needs_force = false;
    std::vector<std::string> warnings;
    Withdrawal withdrawal;
    std::optional<config::Config>
        planned;  ///< what a dry run of an edit would put in force, within its scope
};

struct LastReload {
    Time at;
    std::optional<std::string> refusal;
    uint64_t refused = 0;  ///< since the daemon started
    bool is_last_good =
        false;  ///< the daemon started from its stored copy, and the files are not in force yet
};

/// Validates a new configuration, probes its disks, plans the change and commits it. A failure before the
/// commit changes nothing. Run each coroutine through the ChangeQueue.
class Reloader {
public:
    using Prepare = std::function<Async<>()>;

    Reloader(Exports& exports, ChangeQueue& changes, Locations locations);

    /// Puts the first configuration in force. It must have passed check_identities().
    Async<ReloadResult> start(Configuration first, bool is_last_good = false);

    Async<ReloadResult> reload(ChangeOptions options);

    /// Writes the draft's files and puts them in force. Changes to other files on disk are not applied.
    /// `prepare` runs after all checks. If the change fails later, the edits are reverted.
    Async<ReloadResult> amend(const Draft& draft, ChangeOptions options, Guard guard = Guard::disks,
                              Prepare prepare = {});

    /// For a whole configuration from elsewhere: writes its files, and puts it in force.
    Async<ReloadResult> replace(std::vector<state::Replacement> files, Plan& plan);

    const Locations& locations() const { return locations_; }
    const LastReload& last() const { return last_; }
    FileCheck& file_check() { return file_check_; }
    const FileCheck& file_check() const { return file_check_; }

private:
    Async<ReloadResult> read_and_apply(ChangeOptions options);
    void note_refusal(const Refusal& refusal);
    Async<Configuration> validate(const Configuration& base, const std::vector<FileEdit>& edits);
    Async<> store(std::function<void(state::Cancellation&)> write, std::chrono::seconds timeout);
    void note_success();
    Async<> revert(const std::vector<FileEdit>& edits);
    Async<ReloadResult> commit(Plan& plan);

    Exports& exports_;
    ChangeQueue& changes_;
    const Locations locations_;
    LastReload last_;
    FileCheck file_check_{exports_, locations_};
    std::weak_ptr<state::Cancellation> write_;  ///< lives for as long as a worker is writing drop-ins
    Withdrawal last_withdrawal_;                ///< a reload with no changes waits for these writes again
};

}  // namespace nvmeofd::control
