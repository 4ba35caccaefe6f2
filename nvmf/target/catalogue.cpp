#include "nvmf/target/catalogue.hpp"

#include "nvmf/target/routine.hpp"

namespace nvmeofd::target {
namespace {

constexpr uint16_t duplicate_information = 1 << 0;   // EFLAGS: DUPRETINFO
constexpr uint16_t persistent_connections = 1 << 1;  // EFLAGS: EPCSD

bool is_ipv6(const std::string& address) {
    return address.find(':') != std::string::npos;
}

/// A wildcard stands for the address that the host has just used, if that is of its family.
std::optional<Endpoint> reachable(Endpoint endpoint, const std::string& local_address) {
    if (endpoint.address != "0.0.0.0" && endpoint.address != "::") return endpoint;
    if (is_ipv6(endpoint.address) != is_ipv6(local_address)) return std::nullopt;
    endpoint.address = local_address;
    return endpoint;
}

nvmf_disc_log_entry log_entry(nvme_subsys_type type, std::string_view nqn, PortId port,
                              const Endpoint& endpoint) {
    nvmf_disc_log_entry entry{};
    entry.trtype = NVMF_TRTYPE_RDMA;
    entry.adrfam = is_ipv6(endpoint.address) ? NVMF_ADDR_FAMILY_IP6 : NVMF_ADDR_FAMILY_IP4;
    entry.subtype = type;
    entry.treq = NVMF_TREQ_NOT_SPECIFIED | NVMF_TREQ_DISABLE_SQFLOW;
    entry.portid = port;
    entry.cntlid = spec::any_controller;
    entry.asqsz = spec::admin_queue_entries;
    if (type == NVME_NQN_CURR) entry.eflags = duplicate_information | persistent_connections;
    // With NULs: old SPDK initiators take trailing spaces for part of the address.
    spec::set_text(entry.trsvcid, std::to_string(endpoint.port));
    spec::set_text(entry.subnqn, nqn);
    spec::set_text(entry.traddr, endpoint.address);
    entry.tsas.rdma.qptype = NVMF_RDMA_QPTYPE_CONNECTED;
    entry.tsas.rdma.prtype = NVMF_RDMA_PRTYPE_NOT_SPECIFIED;
    entry.tsas.rdma.cms = NVMF_RDMA_CMS_RDMA_CM;
    return entry;
}

}  // namespace

Catalogue Catalogue::of(const Settings& settings, const Catalogue& previous) {
    Contents contents{.referrals = settings.referrals};
    for (const PortSettings& port : settings.ports) {
        if (port.advertised) contents.ports[port.id] = port.endpoint;
    }
    for (const SubsystemSettings& subsystem : settings.subsystems) {
        Offer& offer = contents.offers.emplace_back(Offer{.nqn = subsystem.nqn, .ports = subsystem.ports});
        if (subsystem.allow_any_host) continue;
        offer.hosts.emplace();
        for (const auto& [nqn, credentials] : subsystem.hosts) offer.hosts->insert(nqn);
    }
    const bool changed = contents != previous.contents;
    return {std::move(contents), previous.generation + changed};
}

std::vector<std::byte> Catalogue::entries_for(const std::string& host, PortId port,
                                              const std::string& local_address) const {
    std::vector<std::byte> entries;
    const auto add = [&](nvme_subsys_type type, std::string_view nqn, PortId id) {
        const auto found = contents.ports.find(id);
        if (found == contents.ports.end()) return;
        if (const auto endpoint = reachable(found->second, local_address)) {
            append(entries, log_entry(type, nqn, id, *endpoint));
        }
    };

    add(NVME_NQN_CURR, spec::discovery_nqn, port);
    for (const Offer& offer : contents.offers) {
        if (offer.hosts && !offer.hosts->contains(host)) continue;
        for (const PortId id : offer.ports) add(NVME_NQN_NVME, offer.nqn, id);
    }
    for (const Endpoint& referral : contents.referrals) {
        append(entries, log_entry(NVME_NQN_DISC, spec::discovery_nqn, 0, referral));
    }
    return entries;
}

}  // namespace nvmeofd::target
