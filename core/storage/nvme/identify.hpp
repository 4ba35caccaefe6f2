#pragma once

#include "core/storage/disk.hpp"
#include "core/storage/nvme/admin.hpp"

/// What a controller says of itself (sections 5.16.1.3 and 5.17). All of it fails as Admin does.
namespace nvmeofd::storage::nvme {

/// The most that one command covers, in bytes. 0 where the command is not used.
struct Limits {
    /// A PRP list then takes 512 bytes, which some controllers fetch whole whatever its length.
    static constexpr uint64_t largest_transfer = 256 * KiB;

    uint64_t transfer = 0;
    uint64_t write_zeroes = 0;
    uint32_t discard_blocks = 0;

    bool operator==(const Limits&) const = default;
};

struct ControllerInfo {
    std::string serial;
    std::string model;
    Limits limits;
    bool has_write_cache = false;
    uint32_t atomic_blocks = 1;  ///< also across a power failure

    bool operator==(const ControllerInfo&) const = default;
};

struct NamespaceInfo {
    uint32_t nsid = 0;
    Geometry geometry;
    bool write_zeroes_deallocates = false;

    /// Its UUID, NGUID or EUI-64, as Linux spells it in a WWID. Empty if it has none.
    std::string identifier;

    bool operator==(const NamespaceInfo&) const = default;
};

ControllerInfo identify_controller(Admin& admin);

/// Refuses a namespace that is absent, or whose format cannot be served.
NamespaceInfo identify_namespace(Admin& admin, const ControllerInfo& controller, uint32_t nsid);

/// Nothing if the controller refuses the log page.
std::optional<Health> read_health(Admin& admin);

}  // namespace nvmeofd::storage::nvme
