// The listeners that nvmeofctl adds. A new one never takes in another disk on a transport that it is not on.

#include "core/text.hpp"
#include "daemon/control/draft.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {

std::vector<config::Listener> Draft::listeners() {
    std::vector<config::Listener> all = open(listeners_file()).listeners;
    for (const config::Listener& listener : base_->config.listeners) {
        if (listener.origin.file != listeners_file().native()) all.push_back(listener);
    }
    return all;
}

bool Draft::serves(const config::Listener& listener, const std::string& nqn) const {
    const config::Subsystem* const subsystem = base_->config.find_subsystem(nqn);
    return subsystem ? subsystem->is_served_on(listener) : listener.offers(nqn);
}

/// The "subsystems" of a new RDMA listener: all, unless that would take in one that is only on TCP.
std::optional<std::vector<std::string>> Draft::subsystems_for_rdma(const std::string& nqn) const {
    std::vector<std::string> on_rdma{nqn};
    bool any_only_on_tcp = false;
    for (const config::Subsystem& other : base_->config.subsystems) {
        if (other.nqn == nqn || other.listeners) continue;
        std::set<Transport> transports;
        for (const config::Listener& listener : base_->config.listeners) {
            if (other.is_served_on(listener)) transports.insert(listener.endpoint.transport);
        }
        if (transports.contains(Transport::rdma)) on_rdma.push_back(other.nqn);
        any_only_on_tcp |= transports == std::set{Transport::tcp};
    }
    return any_only_on_tcp ? std::optional(on_rdma) : std::nullopt;
}

bool Draft::serve_on(const std::string& nqn, const Endpoint& endpoint) {
    const std::vector<config::Listener> all = listeners();
    const config::Listener* const present = config::find_by(all, &config::Listener::endpoint, endpoint);
    if (present && serves(*present, nqn)) return false;
    const config::Subsystem* const subsystem = base_->config.find_subsystem(nqn);
    if (endpoint.is_tcp() && subsystem && subsystem->listeners) {
        throw Refusal(Refusal::Kind::not_ours,
                      fmt::format(R"({} names its "listeners" in {}; add a TCP listener there, and reload)",
                                  quote(nqn), subsystem->origin.text()));
    }
    if (present && present->offers(nqn)) return false;

    std::vector<config::Listener>& ours = open(listeners_file()).listeners;
    if (config::Listener* const own = config::find_by(ours, &config::Listener::endpoint, endpoint)) {
        own->subsystems->push_back(nqn);
    } else if (present) {
        throw Refusal(
            Refusal::Kind::not_ours,
            fmt::format(
                R"({} has its "subsystems" in {}, which nvmeofctl does not write; edit it there, and reload)",
                endpoint.text(), present->origin.text()));
    } else if (endpoint.is_tcp()) {
        // TLS is on offer from the start, so that giving a host a key is enough.
        ours.push_back({.name = endpoint.text(),
                        .endpoint = endpoint,
                        .subsystems = std::vector{nqn},
                        .tls = Tls::optional});
    } else {
        ours.push_back(
            {.name = endpoint.text(), .endpoint = endpoint, .subsystems = subsystems_for_rdma(nqn)});
    }
    return true;
}

void Draft::serve_by_default(const std::string& nqn, const Endpoint& fallback) {
    std::vector<config::Listener> all = listeners();
    if (std::ranges::any_of(
            all, [&](const auto& listener) { return listener.offers(nqn) || serves(listener, nqn); }))
        return;
    std::erase_if(all, [](const config::Listener& listener) { return listener.endpoint.is_tcp(); });
    if (all.empty()) serve_on(nqn, fallback);
    for (const config::Listener& listener : all) serve_on(nqn, listener.endpoint);
}

/// A listener that serves only on request stays open only while it serves something.
void Draft::withdraw_from_listeners(const std::string& nqn) {
    std::vector<config::Listener>& ours = open(listeners_file()).listeners;
    for (auto listener = ours.begin(); listener != ours.end();) {
        const auto uses_it = [&](const config::Subsystem& other) {
            return other.nqn != nqn && other.is_served_on(*listener);
        };
        const bool served_it = listener->subsystems && std::erase(*listener->subsystems, nqn);
        const bool unused = served_it && std::ranges::none_of(base_->config.subsystems, uses_it);
        listener = unused ? ours.erase(listener) : std::next(listener);
    }
}

void Draft::require_ours(const config::Listener& listener) const {
    if (listener.origin.file != listeners_file().native())
        refuse_foreign(listener.origin, "listener " + quote(listener.name));
}

void Draft::remove_listener(const config::Listener& entry) {
    require_ours(entry);
    std::erase(open(listeners_file()).listeners, entry);
}

bool Draft::replace_default_listener(const Endpoint& wildcard, const std::vector<Endpoint>& endpoints) {
    std::vector<config::Listener>& ours = open(listeners_file()).listeners;
    const config::Listener* const found = config::find_by(ours, &config::Listener::endpoint, wildcard);
    if (!found) return false;
    const config::Listener plain{
        .name = wildcard.text(), .endpoint = wildcard, .subsystems = found->subsystems};
    if (!std::erase(ours, plain)) return false;
    for (const Endpoint& endpoint : endpoints) {
        if (!config::find_by(ours, &config::Listener::endpoint, endpoint))
            ours.push_back({.name = endpoint.text(), .endpoint = endpoint, .subsystems = plain.subsystems});
    }
    return true;
}

void Draft::remove_unneeded_listener(const Endpoint& endpoint, const std::string& nqn) {
    const auto needs_it = [&](const config::Subsystem& other) {
        const auto is_alternative = [&](const config::Listener& listener) {
            return listener.endpoint != endpoint && other.is_served_on(listener);
        };
        return other.listeners ||
               (other.nqn != nqn && std::ranges::none_of(base_->config.listeners, is_alternative));
    };
    if (std::ranges::any_of(base_->config.subsystems, needs_it)) return;
    std::erase_if(open(listeners_file()).listeners,
                  [&](const config::Listener& each) { return each.endpoint == endpoint; });
}

}  // namespace nvmeofd::control
