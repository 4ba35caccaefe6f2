#pragma once

#include "config/model.hpp"
#include "core/random.hpp"
#include "core/storage/open.hpp"
#include "daemon/state/state.hpp"

/// The rules by which a disk keeps its identity, and another never inherits it. `known` is what is
/// stored for the namespace, and null when nothing is.
namespace nvmeofd::state {

/// False where there is nothing to lose: the contents end with the process, or are never kept.
bool keeps_data(config::NamespaceType type);

/// Where the configuration says that the disk is. Empty for a disk that the daemon makes itself.
std::string location_of(const config::Namespace& wanted);

/// Each identifier that is set, as "uuid-…", "nguid-…" or "eui64-…", in that order.
std::vector<std::string> identifiers_of(const target::Identity& identity);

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

/// Whether an absent file may be created. One that was served before may only be late.
bool may_create(const config::Namespace& wanted, const State& state, const NamespaceId& id);

bool is_same_disk(const config::Namespace& wanted, const KnownDisk* known, const storage::Fingerprint& found);

/// What to store for the disk that was found. `same` is the entry whose identity it continues, if any.
KnownDisk describe_disk(const config::Namespace& wanted, const KnownDisk* same,
                        const storage::Fingerprint& found, const storage::Geometry& geometry, Random& random);

/// The whole blocks that are served of a disk with `disk_bytes`.
uint64_t served_size(const config::Namespace& wanted, uint64_t disk_bytes, uint32_t block_size);

}  // namespace nvmeofd::state
