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
        if (credentials || !subsystem.require_authentication) hosts.insert(nqn);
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
    entry.treq = NVMF_TREQ_NOT_SPECIFIED | NVMF_TREQ_DISABLE_SQFLOW;
    entry.portid = port;
    entry.cntlid = spec::any_controller;
    entry.asqsz = spec::admin_queue_entries;
    if (type == NVME_NQN_CURR) entry.eflags = duplicate_information | persistent_connections;
    // With NULs: old SPDK initiators take trailing spaces for part of the address.
    spec::set_text(entry.trsvcid, std::to_string(service));
    spec::set_text(entry.subnqn, nqn ? std::string_view(*nqn) : spec::discovery_nqn);
    spec::set_text(entry.traddr, address);
    std::ranges::copy(traits.address_subtype, entry.tsas.common);
    return entry;
}

bool DiscoveryLog::set_listeners(const PortTable& table) {
    Listeners next{.referrals = table.referrals};
    for (const PortSettings& port : table.ports) {
        if (port.advertised) next.ports[port.id] = port.endpoint;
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
        if (!added && offer->hosts == hosts && offer->ports == subsystem.ports) continue;
        note_change_for(offer->hosts);
        note_change_for(hosts);
        offer->hosts = std::move(hosts);
        offer->ports = subsystem.ports;
    }
    if (!changed) return false;
    ++generation_;
    affected_ = std::move(affected);
    return true;
}

bool DiscoveryLog::refresh(View& view, const std::string& host, PortId port,
                           std::string_view local_address) const {
    const std::lock_guard lock(mutex_);
    const uint64_t missed = generation_ - std::exchange(view.checked, generation_);
    const auto former = std::exchange(view.listeners, listeners_);  // the old entries point into it
    const bool same_offers = missed == 0 || (missed == 1 && affected_ && !affected_->contains(host));
    if (same_offers && former == listeners_) return false;

    const std::vector<Entry> before = std::exchange(view.entries, entries_for(host, port, local_address));
    if (before == view.entries) return false;
    view.generation = generation_;
    return true;
}

std::vector<DiscoveryLog::Entry> DiscoveryLog::entries_for(const std::string& host, PortId port,
                                                           std::string_view local_address) const {
    std::vector<Entry> entries;
    const bool only_this_port = listeners_->self_only.contains(port);
    const auto add = [&](nvme_subsys_type type, const std::shared_ptr<const std::string>& nqn, PortId id) {
        if (only_this_port && id != port) return;
        const auto found = listeners_->ports.find(id);
        if (found == listeners_->ports.end()) return;
        if (const auto address = reachable(found->second.address, local_address)) {
            entries.push_back({type, found->second.transport, id, found->second.port, nqn, *address});
        }
    };

    add(NVME_NQN_CURR, nullptr, port);
    for (const Offer& offer : offers_) {
        if (offer.hosts && !offer.hosts->contains(host)) continue;
        for (const PortId id : offer.ports) add(NVME_NQN_NVME, offer.nqn, id);
    }
    for (const Endpoint& referral : listeners_->referrals) {
        entries.push_back({NVME_NQN_DISC, referral.transport, 0, referral.port, nullptr, referral.address});
    }
    return entries;
}

}  // namespace nvmeofd::target
