#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>

#include "nvmf/target/settings.hpp"

/// What the daemon remembers from one run to the next. docs/state.md describes it.
namespace nvmeofd::state {

struct NamespaceId {
    std::string subsystem;
    uint32_t nsid = 0;

    /// `namespace 1 of "NQN"`.
    std::string text() const;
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

    /// Not 0 once a reload has removed the namespace; later removals have higher numbers.
    uint64_t retired = 0;

    bool operator==(const KnownDisk&) const = default;
};

struct State {
    std::map<std::string, std::string> serials;  ///< by subsystem
    std::map<NamespaceId, KnownDisk> disks;
    std::set<NamespaceId> disabled;
    std::set<std::string> drained;  ///< listeners, as ADDRESS:PORT

    const KnownDisk* find(const NamespaceId& id) const;
    bool operator==(const State&) const = default;
};

}  // namespace nvmeofd::state
