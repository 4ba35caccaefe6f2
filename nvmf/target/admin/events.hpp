#pragma once

#include <deque>
#include <map>
#include <set>

#include "core/poller.hpp"
#include "nvmf/target/admin/discovery_log.hpp"
#include "nvmf/target/namespace.hpp"

namespace nvmeofd::target {

/// A controller's asynchronous events (section 5.2) and their log pages. It compares the controller's current
/// view with the previous one, so a host is notified only of changes that are visible to it.
class Events {
public:
    explicit Events(Queue& queue);

    void take_request(Request& request);

    /// Feature 0x0B. An event that is not enabled waits until it is.
    uint32_t configuration() const { return configuration_; }
    void configure(uint32_t configuration);
    uint32_t supported() const;

    /// A controller reset: outstanding requests end without a response.
    void reset();

    void look_for_changes();

    /// Identify has reported to the host that the NSIDs in this range that it cannot see are inactive.
    void reported_absent(uint32_t first_nsid, uint32_t last_nsid);

    void note_reservation(uint32_t nsid, uint8_t type);

    /// Feature 0x82: a set bit suppresses the notification of that type.
    std::map<uint32_t, uint32_t> reservation_masks;

    /// The two take_ functions clear what they return.
    std::vector<std::byte> take_changed_namespaces();
    std::vector<std::byte> take_reservation_notification();
    std::vector<std::byte> ana_log(bool groups_only) const;

    /// The discovery log from record `first` on, the header being record 0. Hosts read it in small pieces.
    std::vector<std::byte> discovery_log(size_t first, size_t most_records) const;
    size_t discovery_records() const { return 1 + discovery_.entries.size(); }

    /// The log was read without Retain Asynchronous Event, so its event may come again.
    void acknowledge(uint8_t log_page, bool read_from_start);

private:
    struct Event {
        uint8_t log_page;
        uint8_t type;
        uint8_t information;
        uint32_t enabled_by;  ///< bits of the configuration; 0 if always
        bool pending = false;
        bool masked = false;
    };

    struct Seen {
        Identity identity;
        uint32_t block_size;
        storage::Geometry geometry;
        bool write_protected;
        bool reservations;

        bool operator==(const Seen&) const = default;
    };

    struct Group {
        AnaState state = AnaState::optimized;
        std::vector<uint32_t> nsids;

        bool operator==(const Group&) const = default;
    };

    void look_at_namespaces();
    void look_at_discovery_log();
    Event* find(uint8_t log_page);
    void raise(uint8_t log_page);
    void deliver();

    Queue& queue_;
    std::array<Event, 4> events_;
    uint32_t configuration_ = 0;
    WaitList requests_;

    std::map<uint32_t, Seen> seen_;
    std::set<uint32_t> changed_;
    std::map<uint32_t, Group> groups_;
    uint64_t ana_changes_ = 0;
    Timer tombstone_timer_;

    std::deque<nvme_resv_notification_log> notifications_;
    uint64_t notification_count_ = 0;

    DiscoveryLog::View discovery_;
};

}  // namespace nvmeofd::target
