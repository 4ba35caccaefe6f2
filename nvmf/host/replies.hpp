#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "nvmf/spec/capsule.hpp"
#include "nvmf/spec/rdma_cm.hpp"
#include "nvmf/spec/transport.hpp"

namespace nvmeofd::rdma {
struct ConnectionEvent;
}

/// Readers of what a target sends. They are pure and take any bytes: what makes no sense throws
/// Error. The strings that they return are the target's own, so quote them before showing them.
namespace nvmeofd::host {

inline constexpr size_t identify_bytes = 4096;

/// Of the discovery log's header, and of each entry.
inline constexpr size_t discovery_record_bytes = 1024;

spec::CmAccept parse_accept(std::span<const std::byte> private_data);

/// `status` is the event's: a reject reason on InfiniBand and RoCE, a negative errno value on iWARP.
std::string describe_reject(int status, std::span<const std::byte> private_data);

/// For any event that ends a connection.
std::string describe_close(const rdma::ConnectionEvent& event, const Address& target);

spec::Completion parse_completion(std::span<const std::byte> response);

/// Why Connect was refused, with the remedy where there is one.
std::string describe_refused_connect(const spec::Completion& completion, std::string_view host_nqn,
                                     std::string_view subsystem_nqn);

struct ControllerInfo {
    uint16_t id = 0;
    std::string model;
    std::string serial;
    std::string firmware;
    std::string subsystem_nqn;
    uint32_t max_transfer_bytes = 0;  ///< never more than a keyed SGL can describe
    uint32_t in_capsule_bytes = 0;    ///< on I/O queues
    uint16_t max_commands = 0;        ///< 0 if it does not say
    uint32_t optional_events = 0;
};

/// `capabilities` is the property CAP, whose page size is the unit of the transfer limit.
ControllerInfo parse_controller(std::span<const std::byte> page, uint64_t capabilities,
                                Transport transport = Transport::rdma);

struct NamespaceInfo {
    uint64_t blocks = 0;
    uint32_t block_bytes = 0;
    uint16_t metadata_bytes = 0;
    bool read_only = false;
};

NamespaceInfo parse_namespace(std::span<const std::byte> page);
std::vector<uint32_t> parse_namespace_list(std::span<const std::byte> page);

struct DiscoveryHeader {
    uint64_t generation = 0;
    uint64_t entries = 0;
};

struct DiscoveryEntry {
    uint8_t subtype = 0;    ///< NVME_NQN_DISC is a referral, NVME_NQN_NVME a subsystem
    uint8_t transport = 0;  ///< NVMF_TRTYPE_*
    uint16_t port_id = 0;
    std::string nqn;
    std::string address;
    std::string service;

    bool requires_tls = false;

    /// Empty unless it is an RDMA or TCP entry with an IP address and a port.
    Address ip_address;

    /// Whether this initiator can reach it, and by that transport.
    bool is_on(Transport wanted) const {
        return transport == spec::traits_of(wanted).type && !ip_address.empty();
    }
};

DiscoveryHeader parse_discovery_header(std::span<const std::byte> header);
std::vector<DiscoveryEntry> parse_discovery_entries(std::span<const std::byte> records);

}  // namespace nvmeofd::host
