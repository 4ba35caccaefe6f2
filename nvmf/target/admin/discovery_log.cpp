#include "nvmf/target/admin/discovery_log.hpp"

#include <algorithm>
#include <utility>

#include "nvmf/spec/transport.hpp"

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

std::optional<std::set<std::string>> allowed_hosts(const SubsystemSettings& subsystem) {
    if (subsystem.allow_any_host && !subsystem.require_authentication) return std::nullopt;
    std::set<std::string> hosts;
    for (const auto& [nqn, credentials] : subsystem.hosts) {
        if (credentials || subsystem.tls_hosts.contains(nqn) || !subsystem.require_authentication)
            hosts.insert(nqn);
    }
    return hosts;
}

std::map<std::string, bool> hosts_with_tls(const SubsystemSettings& subsystem) {
    std::map<std::string, bool> hosts;
    for (const auto& [nqn, credentials] : subsystem.hosts) {
        if (subsystem.tls_hosts.contains(nqn)) hosts[nqn] = subsystem.require_authentication && !credentials;
    }
    return hosts;
}

}  // namespace

nvmf_disc_log_entry DiscoveryLog::Entry::record() const {
    nvmf_disc_log_entry entry{};
    const spec::TransportTraits& traits = spec::traits_of(transport);
    entry.trtype = traits.type;
    entry.adrfam = is_ipv6(address) ? NVMF_ADDR_FAMILY_IP6 : NVMF_ADDR_FAMILY_IP4;
    entry.subtype = type;
    // Never "not required": releases of libnvme take that as a request for TLS, or for secure concatenation.
    entry.treq = (tls ? NVMF_TREQ_REQUIRED : NVMF_TREQ_NOT_SPECIFIED) | NVMF_TREQ_DISABLE_SQFLOW;
    entry.portid = port;
    entry.cntlid = spec::any_controller;
    entry.asqsz = spec::admin_queue_entries;
    if (type == NVME_NQN_CURR) entry.eflags = duplicate_information | persistent_connections;
    // With NULs: old SPDK initiators take trailing spaces for part of the address.
    spec::set_text(entry.trsvcid, std::to_string(service));
    spec::set_text(entry.subnqn, nqn ? std::string_view(*nqn) : spec::discovery_nqn);
    spec::set_text(entry.traddr, address);
    std::ranges::copy(traits.address_subtype, entry.tsas.common);
    if (tls) entry.tsas.tcp.sectype = NVMF_TCP_SECTYPE_TLS13;
    return entry;
}

std::optional<bool> DiscoveryLog::Offer::uses_tls(const std::string& host, const Endpoint& endpoint,
                                                  Tls tls) const {
    const auto keyed = tls_hosts.find(host);
    if (keyed == tls_hosts.end()) return tls == Tls::required ? std::nullopt : std::optional(false);
    if (tls != Tls::off) return true;
    return endpoint.is_tcp() || keyed->second ? std::nullopt : std::optional(false);
}

bool DiscoveryLog::set_listeners(const PortTable& table) {
    Listeners next{.referrals = table.referrals};
    for (const PortSettings& port : table.ports) {
        if (port.advertised) next.ports[port.id] = {port.endpoint, port.tls};
        if (port.discovers_only_itself) next.self_only.insert(port.id);
    }
    if (next == *listeners_) return false;
    listeners_ = std::make_shared<Listeners>(std::move(next));
    return true;
}

bool DiscoveryLog::apply(const Update& update) {
    const std::lock_guard lock(mutex_);
    bool changed = update.ports && set_listeners(*update.ports);
    Hosts affected{std::in_place};
    const auto note_change_for = [&](const Hosts& hosts) {
        changed = true;
        if (!hosts) affected.reset();
        if (affected) affected->insert(hosts->begin(), hosts->end());
    };
    for (const std::string& nqn : update.removed) {
        const auto removed = by_nqn_.extract(nqn);
        if (!removed) continue;
        note_change_for(removed.mapped()->hosts);
        offers_.erase(removed.mapped());
    }
    for (const SubsystemSettings& subsystem : update.changed) {
        const auto [named, added] = by_nqn_.try_emplace(subsystem.nqn);
        auto& offer = named->second;
        if (added) offer = offers_.insert(offers_.end(), Offer{std::make_shared<std::string>(subsystem.nqn)});
        Hosts hosts = allowed_hosts(subsystem);
        TlsHosts tls_hosts = hosts_with_tls(subsystem);
        if (!added && offer->hosts == hosts && offer->ports == subsystem.ports &&
            offer->tls_hosts == tls_hosts && offer->denied_hosts == subsystem.denied_hosts)
            continue;
        note_change_for(offer->hosts);
        note_change_for(hosts);
        offer->hosts = std::move(hosts);
        offer->ports = subsystem.ports;
        offer->denied_hosts = subsystem.denied_hosts;
        offer->tls_hosts = std::move(tls_hosts);
    }
    if (!changed) return false;
    ++generation_;
    affected_ = std::move(affected);
    return true;
}

bool DiscoveryLog::refresh(View& view, const Reader& reader) const {
    const std::lock_guard lock(mutex_);
    const uint64_t missed = generation_ - std::exchange(view.checked, generation_);
    const auto former = std::exchange(view.listeners, listeners_);  // the old entries point into it
    const bool same_offers = missed == 0 || (missed == 1 && affected_ && !affected_->contains(reader.host));
    if (same_offers && former == listeners_) return false;

    const std::vector<Entry> before = std::exchange(view.entries, entries_for(reader));
    if (before == view.entries) return false;
    view.generation = generation_;
    return true;
}

std::vector<DiscoveryLog::Entry> DiscoveryLog::entries_for(const Reader& reader) const {
    std::vector<Entry> entries;
    const bool only_this_port = listeners_->self_only.contains(reader.port);
    // Without an offer it is the entry of this discovery subsystem.
    const auto add = [&](const Offer* offer, PortId id) {
        if (only_this_port && id != reader.port) return;
        const auto found = listeners_->ports.find(id);
        if (found == listeners_->ports.end()) return;
        const auto& [endpoint, tls] = found->second;
        const auto address = reachable(endpoint.address, reader.local_address);
        const auto uses_tls = offer ? offer->uses_tls(reader.host, endpoint, tls) : reader.through_tls;
        if (!address || !uses_tls) return;
        entries.push_back({offer ? NVME_NQN_NVME : NVME_NQN_CURR, endpoint.transport, id, endpoint.port,
                           offer ? offer->nqn : nullptr, *address, *uses_tls});
    };

    add(nullptr, reader.port);
    for (const Offer& offer : offers_) {
        if (offer.hosts ? !offer.hosts->contains(reader.host) : offer.denied_hosts.contains(reader.host))
            continue;
        for (const PortId id : offer.ports) add(&offer, id);
    }
    for (const Endpoint& referral : listeners_->referrals) {
        entries.push_back({NVME_NQN_DISC, referral.transport, 0, referral.port, nullptr, referral.address});
    }
    return entries;
}

}  // namespace nvmeofd::target
