#pragma once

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

    /// The disks that a namespace was pointed away from, the latest last. If that was a mistake, going
    /// back costs neither the identity nor the reservations.
    std::map<NamespaceId, std::vector<KnownDisk>> former;

    std::set<NamespaceId> disabled;
    std::set<std::string> drained;  ///< listeners, as ADDRESS:PORT

    const KnownDisk* find(const NamespaceId& id) const;

    /// Among the namespace's present and former disks.
    KnownDisk* find_disk(const NamespaceId& id, const std::string& fingerprint);

    /// Makes `disk` the namespace's. The one before it becomes a former one, if it may come back.
    void put(const NamespaceId& id, KnownDisk disk);

    bool operator==(const State&) const = default;
};

}  // namespace nvmeofd::state
