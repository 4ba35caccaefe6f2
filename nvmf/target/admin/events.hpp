#pragma once

#include "core/poller.hpp"
#include "nvmf/target/admin/discovery_log.hpp"
#include "nvmf/target/namespace.hpp"
#include "nvmf/target/saved_controller.hpp"

namespace nvmeofd::target {

/// A controller's asynchronous events (section 5.2) and their log pages. It compares the controller's current
/// view with the previous one, so a host is notified only of changes that are visible to it.
class Events {
public:
    explicit Events(Queue& queue);

    void take_request(Request& request);

    /// Feature 0x0B. An event that is not enabled waits until it is.
    uint32_t configuration() const { return state_.configuration; }
    void configure(uint32_t configuration);
    uint32_t supported() const;

    /// A controller reset: outstanding requests end without a response.
    void reset();

    void look_for_changes();

    /// Identify has reported to the host that the NSIDs in this range that it cannot see are inactive.
    void reported_absent(uint32_t first_nsid, uint32_t last_nsid);

    void note_reservation(uint32_t nsid, uint8_t type);

    /// Feature 0x82: a set bit suppresses the notification of that type.
    uint32_t& reservation_mask(uint32_t nsid) { return state_.reservation_masks[nsid]; }

    /// The two take_ functions clear what they return.
    std::vector<std::byte> take_changed_namespaces();
    std::vector<std::byte> take_reservation_notification();
    std::vector<std::byte> ana_log(bool groups_only) const;

    /// The discovery log from record `first` on, the header being record 0. Hosts read it in small pieces.
    std::vector<std::byte> discovery_log(size_t first, size_t most_records) const;
    size_t discovery_records() const { return 1 + discovery_.entries.size(); }

    /// The log was read without Retain Asynchronous Event, so its event may come again.
    void acknowledge(uint8_t log_page, bool read_from_start);

    const EventState& state() const { return state_; }
    const WaitList& requests() const { return requests_; }

    /// Goes on from another process's state(), and raises an event for whatever has changed since.
    void resume(const EventState& state);

private:
    void look_at_namespaces();
    void look_at_discovery_log();
    void raise(uint8_t log_page);
    void deliver();

    Queue& queue_;
    EventState state_;
    WaitList requests_;
    Timer tombstone_timer_;
    DiscoveryLog::View discovery_;
};

}  // namespace nvmeofd::target
