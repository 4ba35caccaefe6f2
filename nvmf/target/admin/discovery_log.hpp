#pragma once

#include <list>
#include <mutex>

#include "nvmf/target/settings.hpp"

namespace nvmeofd::target {

/// What discovery needs of the settings, for any thread. Each discovery controller has a view of it.
class DiscoveryLog {
    struct Listeners;

public:
    /// One record. Its address points into its view's `listeners`, or the caller's `local_address`.
    struct Entry {
        nvme_subsys_type type;
        Transport transport;
        PortId port;
        uint16_t service;
        std::shared_ptr<const std::string> nqn;  ///< null for a discovery subsystem
        std::string_view address;
        bool tls = false;  ///< this host has to use it there

        bool operator==(const Entry&) const = default;
        nvmf_disc_log_entry record() const;
    };

    struct View {
        std::vector<Entry> entries;
        uint64_t generation = 0;  ///< the log's, when `entries` last changed
        uint64_t checked = 0;     ///< the log's, at the last refresh()
        std::shared_ptr<const Listeners> listeners;
    };

    /// A host that reached us at `local_address` through `port`.
    struct Reader {
        const std::string& host;
        PortId port;
        std::string_view local_address;
        bool through_tls;
    };

    /// Returns whether the contents changed, which moves the generation on by one.
    bool apply(const Update& update);

    /// Returns whether the reader's entries changed.
    bool refresh(View& view, const Reader& reader) const;

private:
    using Hosts = std::optional<std::set<std::string>>;  ///< nullopt means any host

    /// The hosts that have a TLS key. True where no other transport admits the host.
    using TlsHosts = std::map<std::string, bool>;

    struct Listeners {
        std::map<PortId, std::pair<Endpoint, Tls>> ports;
        std::set<PortId> self_only;
        std::vector<Endpoint> referrals;

        bool operator==(const Listeners&) const = default;
    };

    struct Offer {
        std::shared_ptr<const std::string> nqn;
        Hosts hosts{std::in_place};
        std::set<PortId> ports;
        TlsHosts tls_hosts;
        std::set<std::string> denied_hosts;

        /// Whether `host` has to use TLS on such a port. Nothing if it would be refused there.
        std::optional<bool> uses_tls(const std::string& host, const Endpoint& endpoint, Tls tls) const;
    };

    bool set_listeners(const PortTable& table);
    std::vector<Entry> entries_for(const Reader& reader) const;

    mutable std::mutex mutex_;
    std::shared_ptr<const Listeners> listeners_ = std::make_shared<Listeners>();
    std::list<Offer> offers_;  ///< in the order of adding
    std::map<std::string, std::list<Offer>::iterator> by_nqn_;
    uint64_t generation_ = 0;
    Hosts affected_;  ///< the hosts affected by the latest generation's changes to offers
};

}  // namespace nvmeofd::target
