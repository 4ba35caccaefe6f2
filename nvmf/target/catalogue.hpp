#pragma once

#include "nvmf/target/settings.hpp"

namespace nvmeofd::target {

/// What discovery needs of the settings.
struct Catalogue {
    struct Offer {
        std::string nqn;
        std::optional<std::set<std::string>> hosts;  ///< none: any
        std::set<PortId> ports;

        bool operator==(const Offer&) const = default;
    };

    struct Contents {
        std::map<PortId, Endpoint> ports;
        std::vector<Endpoint> referrals;
        std::vector<Offer> offers;

        bool operator==(const Contents&) const = default;
    };

    /// One record of the discovery log. Its text is the catalogue's, or the caller's `local_address`.
    struct Entry {
        nvme_subsys_type type;
        PortId port;
        uint16_t service;
        std::string_view nqn;
        std::string_view address;

        bool operator==(const Entry&) const = default;
        nvmf_disc_log_entry record() const;
    };

    /// The generation moves on from that of `previous` only if the contents do.
    static Catalogue of(const Settings& settings, const Catalogue& previous);

    /// For a host that reached us at `local_address` through `port`.
    std::vector<Entry> entries_for(const std::string& host, PortId port,
                                   std::string_view local_address) const;

    Contents contents;
    uint64_t generation = 0;
};

}  // namespace nvmeofd::target
