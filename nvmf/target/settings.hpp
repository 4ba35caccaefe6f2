#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/endpoint.hpp"
#include "core/storage/disk.hpp"
#include "nvmf/auth/key.hpp"
#include "nvmf/target/reservations/record.hpp"

/// What the target serves. It is taken as valid: see limits.hpp.
namespace nvmeofd::target {

using spec::Access;
using spec::AnaState;
using PortId = uint16_t;

struct PortSettings {
    PortId id = 0;                       ///< stays the same for as long as the listener does
    Endpoint endpoint;                   ///< without a scope
    bool advertised = true;              ///< whether discovery lists it
    std::map<uint32_t, AnaState> ana;    ///< by group; the rest are optimized
    bool discovers_only_itself = false;  ///< discovery through it lists no other port
    Tls tls = Tls::off;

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

    bool operator==(const NamespaceSettings&) const = default;
};

struct SubsystemSettings {
    std::string nqn;
    std::string serial;
    std::string model = "nvmeofd";
    bool allow_any_host = false;

    /// By host NQN. A host with credentials has to authenticate, also where any host is allowed.
    std::map<std::string, std::optional<auth::Credentials>> hosts;

    /// Refused even where any host is allowed. None is among `hosts`.
    std::set<std::string> denied_hosts;

    /// By host NQN, each over all of that host's namespaces and paths.
    std::map<std::string, RateLimits> host_limits;

    /// Those of `hosts` that have a TLS key. They are refused on plain TCP.
    std::map<std::string, auth::TlsCredentials> tls_hosts;

    /// Refuses every host that neither has credentials nor has come through TLS, also where any is allowed.
    bool require_authentication = false;

    std::set<PortId> ports;
    uint16_t first_controller_id = 1;
    uint16_t last_controller_id = spec::max_controller_id;
    uint16_t io_queues = 128;
    std::vector<NamespaceSettings> namespaces;

    bool admits(const std::string& host) const {
        return allow_any_host ? !denied_hosts.contains(host) : hosts.contains(host);
    }
    bool operator==(const SubsystemSettings&) const = default;
};

struct PortTable {
    std::vector<PortSettings> ports;
    std::vector<Endpoint> referrals;

    bool operator==(const PortTable&) const = default;
};

struct Update {
    std::optional<PortTable> ports;          ///< absent if unchanged; applies to every subsystem
    std::vector<SubsystemSettings> changed;  ///< or added; the other subsystems stay untouched
    std::vector<std::string> removed;        ///< NQNs; removed before `changed` is applied
};

}  // namespace nvmeofd::target
