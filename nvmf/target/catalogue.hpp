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

    /// The generation moves on from that of `previous` only if the contents do.
    static Catalogue of(const Settings& settings, const Catalogue& previous);

    /// The discovery log's entries for a host that reached us at `local_address` through `port`.
    std::vector<std::byte> entries_for(const std::string& host, PortId port,
                                       const std::string& local_address) const;

    Contents contents;
    uint64_t generation = 0;
};

}  // namespace nvmeofd::target
