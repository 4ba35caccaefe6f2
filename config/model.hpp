#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "config/lookup.hpp"
#include "core/endpoint.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "nvmf/auth/key.hpp"
#include "nvmf/spec/subsystem.hpp"
#include "rdma/driver.hpp"
#include "rdma/provider.hpp"

/// The configuration as plain values. docs/configuration.md describes every key.
namespace nvmeofd::config {

using rdma::Provider;
using spec::Access;
using spec::AnaState;

inline constexpr unsigned format_version = 1;
inline constexpr uint16_t default_metrics_port = 9420;
inline constexpr uint16_t default_management_port = 9421;
inline constexpr unsigned max_gateways = 16;
inline constexpr uint64_t max_iops = 1'000'000'000;

/// The NQN of the one subsystem that an operation is limited to. Without one, it covers all.
using Scope = std::optional<std::string>;

inline bool covers(const Scope& scope, std::string_view nqn) {
    return !scope || *scope == nqn;
}

/// Where an entry was written. It takes no part in equality: an entry that moves has not changed.
struct Origin {
    std::string file;
    std::string path;  ///< "subsystems[0].hosts[1]"; empty for the whole file

    /// "FILE: PATH", safe to print.
    std::string text() const;
    bool operator==(const Origin&) const { return true; }
};

/// Which listeners' entries a host finds in the discovery log of this one.
enum class DiscoveryScope { all, listener };

struct Listener {
    std::string name;  ///< never empty: endpoint.text() unless one was given
    Endpoint endpoint;
    std::map<uint32_t, AnaState> ana;  ///< by group; the others are optimized
    Origin origin;
    unsigned gateway = 0;  ///< the id of the gateway that owns it
    DiscoveryScope discovery = DiscoveryScope::all;

    /// NQNs. When set, it serves only these, and the subsystems whose own list names it.
    std::optional<std::vector<std::string>> subsystems;

    // Only for TCP.
    Tls tls = Tls::off;
    uint16_t discovery_port = default_discovery_port;  ///< 0 is none

    /// Whether it serves that subsystem, if that has no list of listeners.
    bool offers(std::string_view nqn) const { return !subsystems || contains(*subsystems, nqn); }

    /// Whether its ANA state lets that group's I/O through.
    bool carries(uint32_t ana_group) const;

    bool operator==(const Listener&) const = default;
};

struct KeyFile {
    std::string path;
    bool operator==(const KeyFile&) const = default;
};

/// A file in $CREDENTIALS_DIRECTORY.
struct KeyCredential {
    std::string name;
    bool operator==(const KeyCredential&) const = default;
};

/// See config/keys.hpp for reading them.
using KeySource = std::variant<auth::Key, KeyFile, KeyCredential>;

/// Zero is no limit.
struct Qos {
    uint64_t iops = 0;
    uint64_t bandwidth = 0;  ///< bytes per second

    bool operator==(const Qos&) const = default;
};

struct Host {
    std::string nqn;
    std::optional<KeySource> dhchap_key;
    std::optional<KeySource> dhchap_ctrl_key;
    std::optional<auth::Hash> dhchap_hash;
    std::optional<auth::Group> dhchap_group;
    Origin origin;
    std::optional<KeySource> tls_key;
    std::optional<auth::Derivation> tls_derivation;
    Qos qos;

    /// Whether it can prove who it is, as "require_authentication" demands.
    bool has_key() const { return dhchap_key || tls_key; }
    bool operator==(const Host&) const = default;
};

enum class NamespaceType { block, file, ram, null, rbd, nvme };

/// An RBD image. Only the pool and the name are needed.
struct Image {
    std::string pool;
    std::string rados_namespace;
    std::string name;
    std::string snapshot;
    std::string user;
    std::string ceph_config;

    /// "POOL/NAMESPACE/NAME@SNAPSHOT in CONFIGURATION", with only the parts that are set.
    std::string text() const;
    bool operator==(const Image&) const = default;
};

/// A namespace of an SSD that the daemon drives itself.
struct Ssd {
    std::string pci_address;
    uint32_t nsid = 1;
    std::string serial;  ///< if set, another SSD in that slot is left alone

    /// "ADDRESS", or "ADDRESS/NSID" for another namespace than the first.
    std::string text() const;
    bool operator==(const Ssd&) const = default;
};

/// In the order in which the bytes are written and sent. Never all zero.
using Uuid = std::array<uint8_t, 16>;
using Nguid = std::array<uint8_t, 16>;
using Eui64 = std::array<uint8_t, 8>;

struct NamespaceHost {
    std::string nqn;
    bool read_only = false;

    bool operator==(const NamespaceHost&) const = default;
};

struct Namespace {
    uint32_t nsid = 0;
    NamespaceType type = NamespaceType::block;
    std::string path;              ///< absolute; only for block and file
    Image image;                   ///< only for rbd
    Ssd ssd;                       ///< only for nvme
    std::optional<uint64_t> size;  ///< bytes; always set for ram and null, never for block
    std::optional<Uuid> uuid;
    std::optional<Nguid> nguid;
    std::optional<Eui64> eui64;
    std::optional<uint32_t> block_size;  ///< unset: 512 unless the disk needs more
    bool read_only = false;
    uint32_t ana_group = 1;
    bool reservations = true;
    std::optional<std::vector<NamespaceHost>> hosts;  ///< unset: every host of the subsystem
    Qos qos;
    Origin origin;

    /// What a host that the subsystem admits may do here.
    Access access(std::string_view host_nqn) const;
    bool operator==(const Namespace&) const = default;
};

struct ControllerIds {
    uint16_t min = 1;
    uint16_t max = spec::max_controller_id;

    bool operator==(const ControllerIds&) const = default;
};

struct Subsystem {
    std::string nqn;
    std::optional<std::string> serial;
    std::optional<std::string> model;
    std::vector<Host> hosts;
    bool allow_any_host = false;                        ///< a listed host still needs its key
    std::optional<std::vector<std::string>> listeners;  ///< names; unset: all that offer it
    ControllerIds controller_ids;
    uint16_t max_io_queues = 128;
    std::vector<Namespace> namespaces;
    Origin origin;  ///< where it is declared; its hosts and namespaces may come from other files
    bool require_authentication = false;  ///< also see Config::requires_authentication()
    std::string volume;                   ///< "POOL/NAME", if the volume service made it

    const Host* find_host(std::string_view host_nqn) const;
    const Namespace* find_namespace(uint32_t nsid) const;
    bool admits(std::string_view host_nqn) const { return allow_any_host || find_host(host_nqn); }
    bool is_served_on(const Listener& listener) const;
    bool operator==(const Subsystem&) const = default;
};

struct Pollers {
    std::vector<unsigned> cpus;                 ///< empty: the daemon chooses
    uint64_t buffer_memory = 256 * MiB;         ///< for each poller
    std::optional<uint32_t> spin_microseconds;  ///< absent: the pollers choose
    std::vector<unsigned> io_thread_cpus;       ///< empty: it depends on the disks

    bool operator==(const Pollers&) const = default;
};

struct Rdma {
    Provider provider = Provider::automatic;
    uint32_t max_connections = 4096;

    /// Each overrides the driver table on every device.
    std::optional<bool> shared_receive_queue;
    std::optional<bool> shared_completion_queue;
    std::optional<bool> send_with_invalidate;
    std::optional<bool> relaxed_ordering;
    std::optional<bool> single_threaded_queues;

    rdma::Overrides overrides() const {
        return {shared_receive_queue, shared_completion_queue, send_with_invalidate, relaxed_ordering,
                single_threaded_queues};
    }

    bool operator==(const Rdma&) const = default;
};

/// The settings of one of several gateways that serve the same images.
struct Gateway {
    unsigned id = 0;
    unsigned lease_seconds = 8;

    bool operator==(const Gateway&) const = default;
};

enum class PoolType { directory, lvm_thin, rbd };

/// Where volumes are made.
struct Pool {
    std::string name;
    PoolType type = PoolType::directory;
    std::string path;          ///< only for directory
    std::string volume_group;  ///< only for lvm_thin, as is the next
    std::string thin_pool;
    Image ceph;  ///< only for rbd; it names no image
    unsigned max_provisioned_percent = 200;
    Origin origin;

    /// The path, "GROUP/POOL", or the Ceph pool and namespace.
    std::string location() const;

    /// The namespace that serves the file, logical volume or image of that name.
    Namespace namespace_of(const std::string& disk) const;
    bool operator==(const Pool&) const = default;
};

struct RemoteClient {
    std::string name;  ///< the common name in its certificate
    std::vector<std::string> pools;

    bool operator==(const RemoteClient&) const = default;
};

struct RemoteManagement {
    Endpoint endpoint{"", default_management_port};
    std::string certificates = "/etc/nvmeofd/certificates";
    std::vector<RemoteClient> clients;
    Origin origin;

    bool operator==(const RemoteManagement&) const = default;
};

/// Lists keep the order in which they were written.
struct Config {
    std::vector<Listener> listeners;
    std::vector<Listener> peer_listeners;  ///< the other gateways'
    std::optional<Gateway> gateway;
    std::vector<Endpoint> referrals;
    std::vector<Subsystem> subsystems;
    Pollers pollers;
    Rdma rdma;
    std::optional<Endpoint> metrics;
    log::Level log_level = log::Level::info;
    bool require_authentication = false;    ///< in every subsystem
    std::vector<std::string> denied_hosts;  ///< refused by every subsystem, even one that lists them
    std::vector<Pool> pools;
    std::optional<RemoteManagement> remote_management;

    const Pool* find_pool(std::string_view name) const { return find_by(pools, &Pool::name, name); }
    const Listener* find_listener(std::string_view name) const;
    const Subsystem* find_subsystem(std::string_view nqn) const;

    bool denies(std::string_view host_nqn) const { return contains(denied_hosts, host_nqn); }

    /// Whether it has listeners, and none needs RDMA.
    bool is_only_tcp() const;

    /// Whether the subsystem refuses every host that has no key.
    bool requires_authentication(const Subsystem& subsystem) const {
        return require_authentication || subsystem.require_authentication;
    }

    /// The gateway that serves an ANA group while all is well; 0 if none serves the subsystem.
    unsigned home_of(const Subsystem& subsystem, uint32_t ana_group) const;
    bool operator==(const Config&) const = default;
};

}  // namespace nvmeofd::config
