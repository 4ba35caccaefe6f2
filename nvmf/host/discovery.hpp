#pragma once

#include "nvmf/host/controller.hpp"

namespace nvmeofd::host {

/// One discovery service's log, or why it could not be read.
struct DiscoveryLog {
    Address service;
    uint64_t generation = 0;
    std::vector<DiscoveryEntry> entries;
    std::optional<Failure> failure;
};

inline constexpr size_t max_discovery_entries = 65536;
inline constexpr size_t max_discovery_services = 64;

/// Reads a ready discovery controller's whole log, again if it changes meanwhile.
void read_discovery_log(Controller& controller, std::function<void(DiscoveryLog)> done);

/// Asks a discovery service, then each one that it refers to on the same transport, and so on: every address
/// once.
class Discovery {
public:
    struct Events {
        /// The first log is that of the service asked. A referral's failure is only noted in its log.
        std::function<void(std::vector<DiscoveryLog>)> done;

        /// Optional: the steps towards the first service.
        std::function<void(Step, const Path&)> passed;
    };

    /// Starts at once. Of `options` it takes the route, identity, credentials and timeout.
    Discovery(Host& host, ControllerOptions options, Events events, bool follow_referrals = true);

private:
    void connect_next();
    void record(DiscoveryLog log);
    void add_referral(const DiscoveryEntry& entry, const Address& referrer);

    Host& host_;
    ControllerOptions options_;
    Events events_;
    bool follow_referrals_;
    std::vector<Address> services_;  ///< those before logs_.size() have been visited
    std::vector<DiscoveryLog> logs_;
    std::unique_ptr<Controller> controller_;
};

}  // namespace nvmeofd::host
