#pragma once

#include "daemon/control/draft.hpp"
#include "daemon/control/errands.hpp"
#include "daemon/control/plan.hpp"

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
};

/// A file that has to exist before a drop-in may name it.
struct NewFile {
    state::NamespaceId id;
    config::Namespace wanted;
};

struct LastReload {
    Time at;
    std::optional<std::string> refusal;
    uint64_t refused = 0;  ///< since the daemon started
};

/// Takes a new configuration through validation, survey, plan and commit. Until the commit, a failure
/// leaves everything as it was. Each call is a step of an errand.
class Reloader {
public:
    using Done = std::function<void(const ReloadResult&)>;

    Reloader(Exports& exports, Errands& errands, Locations locations);

    /// A reload from an empty configuration, to one that check_identities() has passed.
    void start(std::shared_ptr<const Configuration> first, std::function<void()> done);

    void reload(ReloadOptions options, const Done& done);

    /// For a reload that failed.
    void note_refusal(const Refusal& refusal);

    /// Puts the draft on disk and in force, and nothing else that has changed on disk. `new_file` is
    /// created once nothing else stands in the way.
    void amend(const Draft& draft, bool force, const std::optional<NewFile>& new_file, const Done& done);

    const Locations& locations() const { return locations_; }
    const LastReload& last() const { return last_; }

private:
    void plan(Configuration next, std::function<void(const Plan&)> planned);
    void create(const NewFile& file, std::function<void()> created);
    void store(const std::vector<FileEdit>& edits, const Plan& plan, const Done& done);
    void commit(const Plan& plan, const std::vector<std::string>& warnings, const Done& done);

    Exports& exports_;
    Errands& errands_;
    const Locations locations_;
    LastReload last_;
};

}  // namespace nvmeofd::control
