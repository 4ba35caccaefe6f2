#pragma once

#include "core/clock.hpp"
#include "nvmf/target/settings.hpp"

/// What a host has set up in a controller, and what it has been told, as plain values. With these another
/// process can carry on where this one stopped: see resumption.cpp.
namespace nvmeofd::target {

/// A namespace that was removed while a controller was connected. Until the host has seen the removal, a new
/// namespace with the same NSID stays hidden, so that writes to the old one cannot reach it.
struct Tombstone {
    Identity identity;
    uint32_t block_size = 0;
    bool noticed = false;

    bool differs_from(const NamespaceSettings& settings) const {
        return identity != settings.identity || block_size != settings.block_size;
    }
    bool operator==(const Tombstone&) const = default;
};
using Tombstones = std::map<uint32_t, Tombstone>;

/// What a controller's asynchronous events have reported so far, or are still to report.
struct EventState {
    struct Seen {
        Identity identity;
        uint32_t block_size = 0;
        storage::Geometry geometry;
        bool write_protected = false;
        bool reservations = false;

        bool operator==(const Seen&) const = default;
    };

    struct Group {
        AnaState state = AnaState::optimized;
        std::vector<uint32_t> nsids;

        bool operator==(const Group&) const = default;
    };

    struct Notification {
        uint64_t number = 0;
        uint32_t nsid = 0;
        uint8_t type = 0;

        bool operator==(const Notification&) const = default;
    };

    uint32_t configuration = 0;  ///< feature 0x0B
    std::set<uint8_t> pending;   ///< by log page
    std::set<uint8_t> masked;    ///< by log page: reported, and the page has not been read since

    std::map<uint32_t, Seen> seen;
    std::set<uint32_t> changed;
    std::map<uint32_t, Group> groups;
    uint64_t ana_changes = 0;

    std::vector<Notification> notifications;  ///< about reservations
    uint64_t notification_count = 0;
    std::map<uint32_t, uint32_t> reservation_masks;  ///< feature 0x82, by NSID

    bool operator==(const EventState&) const = default;
};

/// By feature, and by which of its values is meant.
using FeatureValues = std::map<std::pair<uint8_t, uint32_t>, uint32_t>;

/// An enabled controller that is neither authenticating nor shutting down. It holds no key.
struct SavedController {
    std::string subsystem;
    uint16_t id = 0;
    HostIdentity host;
    Time since;

    /// The SHA-256 digests of the keys that the host last authenticated with. Empty for a key that it had
    /// not.
    std::vector<std::byte> host_key_digest;
    std::vector<std::byte> controller_key_digest;

    uint32_t configuration = 0;  ///< the property CC
    uint32_t keep_alive_ms = 0;
    uint16_t io_queue_limit = 0;
    uint64_t error_count = 0;
    Tombstones tombstones;
    std::set<uint32_t> used_namespaces;
    FeatureValues features;
    EventState events;

    bool operator==(const SavedController&) const = default;
};

struct SavedQueue {
    uint16_t id = 0;
    uint16_t entries = 0;
    uint16_t head = 0;
    bool flow_control = true;

    bool operator==(const SavedQueue&) const = default;
};

}  // namespace nvmeofd::target
