#include "nvmf/target/catalogue.hpp"

namespace nvmeofd::target {
namespace {

constexpr uint16_t duplicate_information = 1 << 0;   // EFLAGS: DUPRETINFO
constexpr uint16_t persistent_connections = 1 << 1;  // EFLAGS: EPCSD

bool is_ipv6(std::string_view address) {
    return address.find(':') != std::string_view::npos;
}

/// A wildcard stands for the address that the host has just used, if that is of its family.
std::optional<std::string_view> reachable(std::string_view address, std::string_view local_address) {
    if (address != "0.0.0.0" && address != "::") return address;
    if (is_ipv6(address) != is_ipv6(local_address)) return std::nullopt;
    return local_address;
}

}  // namespace

nvmf_disc_log_entry Catalogue::Entry::record() const {
    nvmf_disc_log_entry entry{};
    entry.trtype = NVMF_TRTYPE_RDMA;
    entry.adrfam = is_ipv6(address) ? NVMF_ADDR_FAMILY_IP6 : NVMF_ADDR_FAMILY_IP4;
    entry.subtype = type;
    entry.treq = NVMF_TREQ_NOT_SPECIFIED | NVMF_TREQ_DISABLE_SQFLOW;
    entry.portid = port;
    entry.cntlid = spec::any_controller;
    entry.asqsz = spec::admin_queue_entries;
    if (type == NVME_NQN_CURR) entry.eflags = duplicate_information | persistent_connections;
    // With NULs: old SPDK initiators take trailing spaces for part of the address.
    spec::set_text(entry.trsvcid, std::to_string(service));
    spec::set_text(entry.subnqn, nqn);
    spec::set_text(entry.traddr, address);
    entry.tsas.rdma.qptype = NVMF_RDMA_QPTYPE_CONNECTED;
    entry.tsas.rdma.prtype = NVMF_RDMA_PRTYPE_NOT_SPECIFIED;
    entry.tsas.rdma.cms = NVMF_RDMA_CMS_RDMA_CM;
    return entry;
}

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

std::vector<Catalogue::Entry> Catalogue::entries_for(const std::string& host, PortId port,
                                                     std::string_view local_address) const {
    std::vector<Entry> entries;
    const auto add = [&](nvme_subsys_type type, std::string_view nqn, PortId id) {
        const auto found = contents.ports.find(id);
        if (found == contents.ports.end()) return;
        if (const auto address = reachable(found->second.address, local_address)) {
            entries.push_back({type, id, found->second.port, nqn, *address});
        }
    };

    add(NVME_NQN_CURR, spec::discovery_nqn, port);
    for (const Offer& offer : contents.offers) {
        if (offer.hosts && !offer.hosts->contains(host)) continue;
        for (const PortId id : offer.ports) add(NVME_NQN_NVME, offer.nqn, id);
    }
    for (const Endpoint& referral : contents.referrals) {
        entries.push_back({NVME_NQN_DISC, 0, referral.port, spec::discovery_nqn, referral.address});
    }
    return entries;
}

}  // namespace nvmeofd::target
