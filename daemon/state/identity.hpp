#pragma once

#include "config/model.hpp"
#include "core/random.hpp"
#include "core/storage/open.hpp"
#include "daemon/state/state.hpp"

/// The rules by which a disk keeps its identity, and another never inherits it. `known` is what is
/// stored for the namespace, and null when nothing is.
namespace nvmeofd::state {

/// Calls `visit(id, wanted)` for every namespace of `config`. It allocates an id for each.
template <class Config, class Visit>
void for_each_namespace(Config& config, Visit visit) {
    for (auto& subsystem : config.subsystems) {
        for (auto& wanted : subsystem.namespaces) visit(NamespaceId{subsystem.nqn, wanted.nsid}, wanted);
    }
}

/// False where there is nothing to lose: the contents end with the process, or are never kept.
bool keeps_data(config::NamespaceType type);

/// Where the configuration says that the disk is. Empty for a disk that the daemon makes itself.
std::string location_of(const config::Namespace& wanted);

/// Whether it is `block` or `nvme`. An SSD can be either, and cannot be served with smaller blocks than its
/// own.
bool is_device(config::NamespaceType type);

/// Each identifier that is set, as "uuid-…", "nguid-…" or "eui64-…", in that order.
std::vector<std::string> identifiers_of(const target::Identity& identity);
bool is_identifier(std::string_view text);

target::Identity random_identity(Random& random);
std::string random_serial(Random& random);

std::optional<target::Identity> configured_identity(const config::Namespace& wanted);
void pin_identity(config::Namespace& wanted, const target::Identity& identity);

/// What hosts will see on the known disk. Configured identifiers that spell out part of the stored
/// identity leave it whole; any others are the whole identity. Nothing if one has yet to be made.
std::optional<target::Identity> expected_identity(const config::Namespace& wanted, const KnownDisk* known);

/// Whether the configuration gives the known disk another identity or block size.
bool is_relabelled(const config::Namespace& wanted, const KnownDisk& known);

/// Whether the administrator has pointed the namespace elsewhere, or removed it, since it was served.
bool is_redirected(const config::Namespace& wanted, const KnownDisk& known);

/// Whether a disk other than the known one may be served, as a new namespace.
bool accepts_another_disk(const config::Namespace& wanted, const KnownDisk* known);

/// Whether an absent file may be created. Not if it was served before, or if `export` put it in a drop-in
/// (even if the state is lost): its filesystem may just not be mounted yet.
bool may_create(const config::Namespace& wanted, const State& state, const NamespaceId& id);

/// Whether `known` describes the disk `found`. A fingerprint from release 0.1 matches if it is unambiguous.
bool is_entry_of(const KnownDisk& known, const storage::Fingerprint& found);

/// Likewise, and it is of the type that is wanted, or an SSD that has only changed its driver.
bool is_same_disk(const config::Namespace& wanted, const KnownDisk* known, const storage::Fingerprint& found);

void set_fingerprint(KnownDisk& known, const storage::Fingerprint& found);

/// Upgrades the namespace's entry for `found` if it has the fingerprint of release 0.1 or of the SSD's other
/// driver. Other namespaces' entries stay as they are, as this disk may be a copy of theirs.
void upgrade_fingerprints(State& state, const NamespaceId& id, const config::Namespace& wanted,
                          const storage::Fingerprint& found, uint64_t disk_bytes);

/// A failed flush belongs to the disk, and so to each of its entries. The second returns whether any changed.
bool has_failed_flush(const State& state, const storage::Fingerprint& disk);
bool set_failed_flush(State& state, const storage::Fingerprint& disk, bool failed);

/// What to store for the disk that was found. `same` is the entry whose identity it continues, if any.
KnownDisk describe_disk(const config::Namespace& wanted, const KnownDisk* same,
                        const storage::Fingerprint& found, const storage::Geometry& geometry, Random& random);

/// The whole blocks that are served of a disk with `disk_bytes`.
uint64_t served_size(const config::Namespace& wanted, uint64_t disk_bytes, uint32_t block_size);

}  // namespace nvmeofd::state
