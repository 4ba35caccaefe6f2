#pragma once

#include "daemon/backup/backup.hpp"

namespace nvmeofd::backup {

/// Joins a backup's identities and reservations to those that a server has.
class RestoredState {
public:
    /// `config` is the configuration that is restored. Reads this server's records and changes nothing.
    /// Blocks, and throws Error.
    RestoredState(const Backup& backup, const config::Config& config, const state::Directory& directory);

    /// Only adds to `state`, and replaces the entries of restored namespaces. Does not block.
    void merge_into(state::State& state) const;

    /// The namespaces whose entry, record or switch differs between two states, of which the second is
    /// merged.
    std::set<state::NamespaceId> affected(const state::State& before, const state::State& merged) const;
    std::vector<std::string> effects(const state::State& before, const state::State& merged) const;

    /// Call it while their disks are closed, and once the merged state is durable. Blocks, and throws Error.
    void write_records() const;

    /// What the administrator has to know about the namespaces in `merged`.
    std::vector<std::string> notes(const state::State& merged) const;

    bool restores(const state::NamespaceId& id) const { return wanted_.contains(id); }

private:
    std::optional<state::KnownDisk> merged_disk(const state::State& present, const state::NamespaceId& id,
                                                const state::KnownDisk* same) const;
    bool needs_record(const target::Identity& identity) const;

    state::Directory directory_;
    bool same_server_;
    state::State saved_;
    std::map<std::string, DatedRecord> records_;
    std::map<state::NamespaceId, config::Namespace> wanted_;
    std::set<std::string> new_records_;
};

}  // namespace nvmeofd::backup
