#include "nvmf/host/replies.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/endpoint.hpp"
#include "core/text.hpp"
#include "nvmf/spec/fabrics.hpp"
#include "nvmf/spec/status.hpp"
#include "rdma/event_channel.hpp"

namespace nvmeofd::host {
namespace {

/// Reject reasons of the InfiniBand Architecture Specification, section 12.6.7.2.
enum RejectReason {
    no_queue_pair = 1,
    no_resources = 3,
    timed_out = 4,
    invalid_service_id = 8,
    stale_connection = 10,
    invalid_gid = 12,
    invalid_path_mtu = 26,
    too_few_responder_resources = 27,
    consumer_defined = 28,
};

template <class Layout>
Layout read_layout(std::span<const std::byte> bytes, std::string_view what) {
    if (bytes.size() < sizeof(Layout)) {
        throw Error(
            fmt::format("the target's {} has {} bytes instead of {}", what, bytes.size(), sizeof(Layout)));
    }
    Layout layout;
    std::memcpy(&layout, bytes.data(), sizeof layout);
    return layout;
}

/// Targets pad with spaces or with NULs.
template <size_t size>
std::string unpadded(const char (&field)[size]) {
    const std::string_view text = spec::text_of(field);
    return std::string(text.substr(0, text.find_last_not_of(' ') + 1));
}

std::string describe_status(int status, std::string_view kind) {
    return status < 0 && status > -4096 ? errno_text(-status) : fmt::format("{} {}", kind, status);
}

Address ip_address_of(const DiscoveryEntry& entry) {
    if (entry.transport != NVMF_TRTYPE_RDMA && entry.transport != NVMF_TRTYPE_TCP) return {};
    // An interface name means something only on the target's machine.
    const std::string_view ip = std::string_view(entry.address).substr(0, entry.address.find('%'));
    try {
        if (entry.service.empty()) return Address::parse(fmt::format("[{}]", ip), default_port);
        return Address::parse(fmt::format("[{}]:{}", ip, entry.service));
    } catch (const Error&) {
        return {};
    }
}

}  // namespace

spec::CmAccept parse_accept(std::span<const std::byte> private_data) {
    const auto accept = read_layout<spec::CmAccept>(private_data, "NVMe/RDMA acceptance");
    if (accept.record_format != 0) {
        throw Error(fmt::format("the target accepted in the unknown record format {}", accept.record_format));
    }
    return accept;
}

std::string describe_reject(int status, std::span<const std::byte> private_data) {
    if ((status == consumer_defined || status < 0) && private_data.size() >= sizeof(spec::CmReject)) {
        const auto reject = read_layout<spec::CmReject>(private_data, "rejection");
        if (reject.record_format == 0 && reject.status != spec::CmStatus{}) {
            return fmt::format("{} (NVMe/RDMA status {})", spec::describe(reject.status),
                               static_cast<unsigned>(reject.status));
        }
    }
    switch (status) {
    case -ECONNREFUSED:
    case invalid_service_id: return "nothing listens there; check the port, and that the target is running";
    case consumer_defined: return "the target gave no reason";
    case no_queue_pair:
    case no_resources: return "the target's RDMA stack is out of resources";
    case timed_out: return "the handshake timed out";
    case stale_connection:
        return "the target still has an earlier connection from this queue pair; try again";
    case invalid_gid: return "the target does not have that address; check that both use one RoCE version";
    case invalid_path_mtu: return "the target cannot use this path MTU; give both ends the same MTU";
    case too_few_responder_resources: return "the target cannot serve that many RDMA READs";
    default: return describe_status(status, "reject reason");
    }
}

std::string describe_close(const rdma::ConnectionEvent& event, const Address& target) {
    const std::string cause = describe_status(event.status, "status");
    switch (event.type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
        if (event.status == -ENODEV) {
            return fmt::format(
                "the route to {} does not leave through an RDMA device: compare `ip route get {}` "
                "with `rdma link`",
                target.host(), target.ip());
        }
        return fmt::format("cannot resolve {} ({}): check that it answers ping", target.host(), cause);
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return fmt::format("there is no RDMA route to {} ({})", target.host(), cause);
    case RDMA_CM_EVENT_UNREACHABLE:
        return fmt::format(
            "{} does not answer RDMA connection requests ({}): check that it has an RDMA device, "
            "and for RoCE that UDP port 4791 is open",
            target.host(), cause);
    case RDMA_CM_EVENT_CONNECT_ERROR: return fmt::format("the RDMA handshake failed ({})", cause);
    case RDMA_CM_EVENT_REJECTED:
        return fmt::format("{} rejected the connection: {}", target.to_string(),
                           describe_reject(event.status, event.private_data));
    case RDMA_CM_EVENT_DISCONNECTED: return "the target disconnected";
    default: return std::string(rdma::to_string(event.type));
    }
}

spec::Completion parse_completion(std::span<const std::byte> response) {
    return read_layout<spec::Completion>(response, "response");
}

std::string describe_refused_connect(const spec::Completion& completion, std::string_view host_nqn,
                                     std::string_view subsystem_nqn) {
    using spec::status::code_of;
    const spec::Status code = code_of(completion.status());
    if (code == code_of(spec::status::connect_invalid_host)) {
        return fmt::format("{} does not admit the host {}: add that NQN to its hosts", quote(subsystem_nqn),
                           quote(host_nqn));
    }
    std::string text = "Connect failed: " + spec::status::describe(completion.status());
    if (code != code_of(spec::status::connect_invalid)) return text;
    const bool in_data = completion.result & spec::connect_error_in_data;
    const auto offset = static_cast<uint16_t>(completion.result);
    if (in_data && offset == offsetof(nvmf_connect_data, subsysnqn)) {
        return fmt::format("the target has no subsystem {} at this address", quote(subsystem_nqn));
    }
    return fmt::format("{}, at byte {} of the {}", text, offset, in_data ? "data" : "command");
}

ControllerInfo parse_controller(std::span<const std::byte> page, uint64_t capabilities, Transport transport) {
    const auto data = read_layout<nvme_id_ctrl>(page, "Identify Controller data");
    constexpr uint32_t keyed_sgls = 1 << 2;
    constexpr uint32_t offset_sgls = 1 << 20;
    if (transport == Transport::rdma && !(data.sgls & keyed_sgls))
        throw Error("the controller lacks keyed SGLs, which NVMe/RDMA needs");

    constexpr uint64_t largest_shift = 23;
    const uint64_t shift = data.mdts ? 12 + NVME_CAP_MPSMIN(capabilities) + data.mdts : largest_shift;
    const uint32_t max_transfer_bytes = 1U << std::min(shift, largest_shift);

    // IOCCSZ counts 16-byte units, four of them for the command. We send no padding, so ICDOFF must be 0.
    const bool in_capsule = (data.sgls & offset_sgls) && data.icdoff == 0 && data.ioccsz > 4;
    const uint64_t in_capsule_bytes = in_capsule ? (uint64_t{data.ioccsz} - 4) * 16 : 0;
    return {
        .id = data.cntlid,
        .model = unpadded(data.mn),
        .serial = unpadded(data.sn),
        .firmware = unpadded(data.fr),
        .subsystem_nqn = unpadded(data.subnqn),
        .max_transfer_bytes = max_transfer_bytes,
        .in_capsule_bytes = static_cast<uint32_t>(std::min<uint64_t>(in_capsule_bytes, max_transfer_bytes)),
        .max_commands = data.maxcmd,
        .optional_events = data.oaes,
    };
}

NamespaceInfo parse_namespace(std::span<const std::byte> page) {
    const auto data = read_layout<nvme_id_ns>(page, "Identify Namespace data");
    if (data.nsze == 0) throw Error("the namespace does not exist, or is hidden from this host");
    const unsigned index = (data.flbas & 0x0f) | (data.nlbaf >= 16 ? (data.flbas & 0x60) >> 1 : 0);
    if (index > data.nlbaf || index >= std::size(data.lbaf)) {
        throw Error(fmt::format("the namespace uses block format {}, which it does not list", index));
    }
    const nvme_lbaf format = data.lbaf[index];
    if (format.ds < 9 || format.ds > 20) {
        throw Error(fmt::format("the namespace claims blocks of 2^{} bytes", format.ds));
    }
    if (data.nsze > UINT64_MAX >> format.ds) throw Error("the namespace claims more than 2^64 bytes");
    return {.blocks = data.nsze,
            .block_bytes = 1U << format.ds,
            .metadata_bytes = format.ms,
            .read_only = (data.nsattr & 1) != 0};
}

std::vector<uint32_t> parse_namespace_list(std::span<const std::byte> page) {
    std::vector<uint32_t> found;
    for (const uint32_t nsid : read_layout<std::array<uint32_t, 1024>>(page, "namespace list")) {
        if (nsid == 0) break;
        if (nsid == NVME_NSID_ALL || (!found.empty() && nsid <= found.back())) {
            throw Error("the target's namespace list is not one of ascending namespace ids");
        }
        found.push_back(nsid);
    }
    return found;
}

DiscoveryHeader parse_discovery_header(std::span<const std::byte> header) {
    const auto words = read_layout<std::array<uint64_t, 3>>(header, "discovery log header");
    if (const auto format = static_cast<uint16_t>(words[2])) {
        throw Error(fmt::format("the discovery log has the unknown record format {}", format));
    }
    return {.generation = words[0], .entries = words[1]};
}

std::vector<DiscoveryEntry> parse_discovery_entries(std::span<const std::byte> records) {
    static_assert(sizeof(nvmf_disc_log_entry) == discovery_record_bytes);
    std::vector<DiscoveryEntry> entries;
    for (; !records.empty(); records = records.subspan(discovery_record_bytes)) {
        const auto record = read_layout<nvmf_disc_log_entry>(records, "discovery log entry");
        DiscoveryEntry entry{
            .subtype = record.subtype,
            .transport = record.trtype,
            .port_id = record.portid,
            .nqn = unpadded(record.subnqn),
            .address = unpadded(record.traddr),
            .service = unpadded(record.trsvcid),
            .requires_tls = record.trtype == NVMF_TRTYPE_TCP && (record.treq & 3) == NVMF_TREQ_REQUIRED};
        entry.ip_address = ip_address_of(entry);
        entries.push_back(std::move(entry));
    }
    return entries;
}

}  // namespace nvmeofd::host
