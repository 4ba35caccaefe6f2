#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/storage/disk.hpp"
#include "nvmf/auth/key.hpp"
#include "nvmf/target/record.hpp"

/// Everything that the target serves, as one value. It is taken as valid: see limits.hpp.
namespace nvmeofd::target {

using PortId = uint16_t;

enum class AnaState : uint8_t { optimized = 1, non_optimized = 2, inaccessible = 3, persistent_loss = 4 };

struct Endpoint {
    std::string address;  ///< numeric IPv4 or IPv6, without a scope; 0.0.0.0 and :: are wildcards
    uint16_t port = spec::default_port;

    bool operator==(const Endpoint&) const = default;
};

struct PortSettings {
    PortId id = 0;  ///< stays the same for as long as the listener does
    Endpoint endpoint;
    bool advertised = true;            ///< whether discovery lists it
    std::map<uint32_t, AnaState> ana;  ///< by group; the rest are optimized

    bool operator==(const PortSettings&) const = default;
};

/// An identifier that is all zeroes is not reported.
struct Identity {
    std::array<uint8_t, 16> uuid{};
    std::array<uint8_t, 16> nguid{};
    std::array<uint8_t, 8> eui64{};

    bool operator==(const Identity&) const = default;
};

/// 0 is unlimited.
struct RateLimits {
    uint64_t commands_per_second = 0;
    uint64_t bytes_per_second = 0;

    bool operator==(const RateLimits&) const = default;
};

enum class Access : uint8_t { none, read_only, read_write };

struct NamespaceSettings {
    uint32_t nsid = 0;

    /// With another identity or block size it is another namespace: a removal and an addition.
    Identity identity;
    uint32_t block_size = 512;

    /// The size is at least one block. While there is no disk, it is the last that was known.
    storage::Geometry geometry;

    /// Without one, the namespace stays listed and is ANA Inaccessible. A disk that is taken away is
    /// released as soon as its commands have ended, perhaps on a poller: its deleter must not block.
    std::shared_ptr<storage::Disk> disk;

    /// Read only when `disk` is one that the namespace did not have before.
    NamespaceRecord record;
    std::shared_ptr<RecordStore> store;  ///< without one, the record lives in memory only

    /// Without a disk, because another machine serves its whole ANA group. It stays in that group.
    bool standby = false;

    bool read_only = false;
    bool reservations = true;
    uint32_t ana_group = 1;
    RateLimits limits;

    /// By host NQN. When present, hosts that it does not name do not see the namespace.
    std::optional<std::map<std::string, Access>> hosts;
};

struct SubsystemSettings {
    std::string nqn;
    std::string serial;
    std::string model = "nvmeofd";
    bool allow_any_host = false;

    /// By host NQN. A host with credentials has to authenticate, also where any host is allowed.
    std::map<std::string, std::optional<auth::Credentials>> hosts;

    std::set<PortId> ports;
    uint16_t first_controller_id = 1;
    uint16_t last_controller_id = spec::last_controller_id;
    uint16_t io_queues = 128;
    std::vector<NamespaceSettings> namespaces;
};

struct Settings {
    std::vector<PortSettings> ports;
    std::vector<Endpoint> referrals;
    std::vector<SubsystemSettings> subsystems;
};

}  // namespace nvmeofd::target
