// The edits of `nvmeofctl set`. One that changes nothing is allowed on an entry in any file.

#include "core/text.hpp"
#include "daemon/control/draft.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {
namespace {

template <class Entry>
Entry with_settings(Entry entry, const config::Settings& settings) {
    std::vector<std::string> mistakes = config::apply_settings(entry, settings);
    if (!mistakes.empty())
        throw Refusal(Refusal::Kind::invalid_config, "the change was refused", std::move(mistakes));
    return entry;
}

[[noreturn]] void refuse_volume_setting(std::string_view what) {
    throw Refusal(Refusal::Kind::not_ours, fmt::format("only the volume service sets {}", what));
}

}  // namespace

void Draft::require_same_volume(const std::string& nqn, const config::Namespace& entry,
                                config::Namespace changed) const {
    changed.read_only = entry.read_only;
    changed.ana_group = entry.ana_group;
    changed.reservations = entry.reservations;
    changed.hosts = entry.hosts;
    changed.qos = entry.qos;
    if (changed != entry && !base_->config.find_subsystem(nqn)->volume.empty())
        refuse_volume_setting("the disk, size and identity of a volume");
}

config::Subsystem Draft::set(const config::Subsystem& entry, const config::Settings& settings) {
    // Its hosts and namespaces may be in other files, and cannot be set here.
    config::Subsystem bare = entry;
    bare.hosts.clear();
    bare.namespaces.clear();
    config::Subsystem changed = with_settings(bare, settings);
    if (changed == bare) return changed;
    if (changed.volume != entry.volume || (!entry.volume.empty() && changed.nqn != entry.nqn))
        refuse_volume_setting(R"("volume", and the NQN of a volume)");
    require_ours(entry.origin, entry.nqn, "subsystem " + quote(entry.nqn));

    config::Subsystem& own = entry_of(entry.nqn);
    changed.hosts = std::move(own.hosts);
    changed.namespaces = std::move(own.namespaces);
    own = changed;
    if (changed.nqn != entry.nqn) rename_subsystem(entry, changed.nqn);
    return changed;
}

void Draft::rename_subsystem(const config::Subsystem& entry, const std::string& nqn) {
    if (base_->config.find_subsystem(nqn))
        throw Error(fmt::format("there is a subsystem {} already", quote(nqn)));
    for (const config::Host& host : entry.hosts)
        require_ours(host.origin, entry.nqn, "host " + quote(host.nqn));
    for (const config::Namespace& wanted : entry.namespaces)
        require_ours(wanted.origin, entry.nqn, state::NamespaceId{entry.nqn, wanted.nsid}.text());
    open(file_of(nqn)) = std::exchange(open(file_of(entry.nqn)), {});

    for (const config::Listener& listener : base_->config.listeners) {
        if (listener.subsystems && listener.offers(entry.nqn)) require_ours(listener);
    }
    withdraw_from_listeners(nqn);  // which still have it if its drop-in was deleted by hand
    for (config::Listener& listener : open(listeners_file()).listeners) {
        if (listener.subsystems) std::ranges::replace(*listener.subsystems, entry.nqn, nqn);
    }
}

uint32_t Draft::set(const std::string& nqn, const config::Namespace& entry,
                    const config::Settings& settings) {
    const config::Namespace changed = with_settings(entry, settings);
    if (changed == entry) return entry.nsid;
    require_same_volume(nqn, entry, changed);
    require_ours(entry.origin, nqn, state::NamespaceId{nqn, entry.nsid}.text());
    std::ranges::replace(entry_of(nqn).namespaces, entry, changed);
    return changed.nsid;
}

std::string Draft::set(const std::string& nqn, const config::Host& entry, const config::Settings& settings) {
    config::Host changed = with_settings(entry, settings);
    // A key that is in force stays in the file that it comes from.
    for (const auto member :
         {&config::Host::dhchap_key, &config::Host::dhchap_ctrl_key, &config::Host::tls_key}) {
        config::Host only_it;
        only_it.*member = changed.*member;
        if (entry.*member && changed.*member && repeats_keys(nqn, entry, only_it))
            changed.*member = entry.*member;
    }
    if (changed == entry) return entry.nqn;
    require_ours(entry.origin, nqn, "host " + quote(entry.nqn));
    std::ranges::replace(entry_of(nqn).hosts, entry, changed);
    return changed.nqn;
}

Endpoint Draft::set(const config::Listener& entry, const config::Settings& settings) {
    const config::Listener changed = with_settings(entry, settings);
    if (changed == entry) return entry.endpoint;
    require_ours(entry);
    std::ranges::replace(open(listeners_file()).listeners, entry, changed);
    return changed.endpoint;
}

}  // namespace nvmeofd::control
