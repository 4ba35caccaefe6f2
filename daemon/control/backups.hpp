#pragma once

#include "daemon/backup/restore_files.hpp"
#include "daemon/backup/restore_state.hpp"
#include "daemon/control/outcome.hpp"
#include "daemon/control/reloader.hpp"

namespace nvmeofd::control {

/// `backup` and `restore` while the daemon runs. Run each coroutine through the ChangeQueue.
class Backups {
public:
    Backups(Exports& exports, ChangeQueue& changes, Reloader& reloader)
        : exports_(exports), changes_(changes), reloader_(reloader) {}

    /// The text of a backup of what is in force.
    Async<std::string> make();

    /// Stores the state first, then the records, then the files. So a crash leaves no disk served without its
    /// reservations, or enabled on a standby, though it may leave disks disabled. A repeat finishes the rest,
    /// and names them.
    Async<Outcome> restore(const std::string& file, ChangeOptions options);

    /// How many restores have written files. The volume service reads its records again after each.
    uint64_t restores() const { return restores_; }

    /// Each returns why it failed, or an empty string.
    Async<std::string> log_denials(const std::vector<backup::Denial>& made);
    Async<std::string> forget_denials(const std::string& subsystem);

private:
    struct Restoration;
    using Ids = std::set<NamespaceId>;

    const state::Directory& directory() const;
    Async<Restoration> read(const std::string& file);
    void refuse_if_in_use(const Ids& ids) const;
    Async<> close(const Ids& ids);
    Async<> store_state(const Restoration& restoration);
    Async<> reopen(const Ids& ids);
    Async<> put_back(const state::State& before, const Ids& ids);
    Async<std::string> edit_denials(std::function<void(const state::Directory&)> edit);

    /// Runs `write` on a worker. It throws after `timeout`, and so does each later one until `write` returns.
    Async<> write_in_time(Duration timeout, std::function<void()> write);

    Exports& exports_;
    ChangeQueue& changes_;
    Reloader& reloader_;
    std::optional<Job<bool>> write_;
    uint64_t restores_ = 0;
};

}  // namespace nvmeofd::control
