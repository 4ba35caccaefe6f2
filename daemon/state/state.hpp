#pragma once

#include <algorithm>
#include <compare>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "nvmf/target/settings.hpp"

/// What the daemon remembers from one run to the next. docs/state.md describes it.
namespace nvmeofd::state {

struct NamespaceId {
    std::string subsystem;
    uint32_t nsid = 0;

    /// `namespace 1 of "NQN"`.
    std::string text() const;
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated comparison with 0 for one
    auto operator<=>(const NamespaceId&) const = default;
};

/// The disk that a namespace last served, and what hosts know it as.
struct KnownDisk {
    std::string type;  ///< the keyword, so that a build without that backend still reads the state
    std::string location;
    std::string fingerprint;
    std::string description;

    /// The fingerprint as release 0.1 computes it, where that is another. It is stored for that release
    /// to find after a downgrade.
    std::string earlier_fingerprint;
    std::string ssd_key;  ///< see storage::Fingerprint

    target::Identity identity;
    uint32_t block_size = 0;
    uint64_t size = 0;

    /// A record has been written, so its absence is damage.
    bool has_record = false;

    /// Writes may have been lost, and no administrator has reopened the namespace since.
    bool flush_failed = false;

    /// Not 0 once a reload has removed the namespace; later removals have higher numbers.
    uint64_t retired = 0;

    bool operator==(const KnownDisk&) const = default;
};

/// What hosts know an RBD image as. It is kept in the image's pool, for all gateways.
struct Label {
    target::Identity identity;
    uint32_t block_size = 0;

    bool operator==(const Label&) const = default;
};

inline constexpr size_t former_disks_kept = 4;

struct State {
    std::map<std::string, std::string> serials;  ///< by subsystem
    std::map<NamespaceId, KnownDisk> disks;

    /// The disks that a namespace served before its path changed, the latest last. Changing the path back
    /// restores the identity and the reservations.
    std::map<NamespaceId, std::vector<KnownDisk>> former;

    /// NSIDs whose disk has gone to another NSID with its identity, and that have had none since.
    std::set<NamespaceId> vacated;

    std::set<NamespaceId> disabled;

    /// Where the disk is, for a disabled namespace that got it from another NSID. Its entry in `disks`, if
    /// any, is of another disk until it has been opened.
    std::map<NamespaceId, std::string> disabled_locations;

    std::set<std::string> drained;  ///< listeners, as Endpoint::text() spells them

    const KnownDisk* find(const NamespaceId& id) const;

    /// Whether hosts have seen a disk under this NSID. A disconnected host may still expect that disk.
    bool has_used(const NamespaceId& id) const;

    /// Every entry, present or former, of any namespace. A disk has several once it has changed its NSID.
    template <class Visit>
    void for_each_disk(Visit visit) const {
        for (const auto& [id, disk] : disks) visit(disk);
        for (const auto& [id, earlier] : former) std::ranges::for_each(earlier, visit);
    }

    template <class Visit>
    void for_each_disk(Visit visit) {
        for (auto& [id, disk] : disks) visit(disk);
        for (auto& [id, earlier] : former) std::ranges::for_each(earlier, visit);
    }

    /// Among the namespace's present and former disks.
    KnownDisk* find_disk(const NamespaceId& id, const std::string& fingerprint);

    /// Makes `disk` the namespace's. The one before it becomes a former one, if it may come back.
    void put(const NamespaceId& id, KnownDisk disk);

    /// Removes all that is known of a namespace and of its subsystem, which had no other.
    void forget(const NamespaceId& id);

    /// Becomes equal to `other`. That is much cheaper than a copy if it nearly is.
    void catch_up_with(const State& other);

    bool operator==(const State&) const = default;
};

}  // namespace nvmeofd::state
