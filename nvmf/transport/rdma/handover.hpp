#pragma once

#include <map>

#include "core/buffer_pool.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/transport/receive_ring.hpp"

/// What the listener and the pollers tell each other. The listener makes, owns and destroys every verbs
/// object, since all of that is slow; a poller borrows them, and says when it has stopped.
///
///     listener                          poller
///     makes the queue pair      adopt ->
///                            <- adopted      receives are posted
///     accepts
///                               close ->     (or the poller decides to)
///                            <- closing      takes no more commands
///     disconnects               drain ->
///                            <- drained      the NIC has flushed all, or had its time
///     destroys it           destroyed ->
///                            <- forgotten    its completions are gone, and the NIC's buffers free
///
/// Commands that are on a disk keep the poller's half for as long as they take.
namespace nvmeofd::transport {

using ConnectionNumber = uint64_t;
using DeviceNumber = uint64_t;

/// What one poller has on one device.
struct StationSetup {
    DeviceNumber device = 0;
    rdma::CompletionChannel* channel = nullptr;
    const std::byte* zeroes = nullptr;  ///< as many as a command can read
    uint32_t zeroes_key = 0;
    std::vector<uint32_t> region_keys;
};

/// More memory for a poller's buffer pool. Without any, it says that there is none to be had.
struct RegionSetup {
    std::shared_ptr<Mapping> memory;
    std::map<DeviceNumber, uint32_t> keys;
};

struct ConnectionSetup {
    target::QueueOrigin origin;
    DeviceNumber device = 0;
    rdma::QueuePair* queue_pair = nullptr;
    rdma::CompletionQueue* completions = nullptr;
    RingSetup ring;
    uint32_t send_slots = 0;
    uint8_t read_depth = 0;
    bool can_invalidate = false;

    /// Registered room for `entries + send_slots` responses, on a device that cannot send them inline.
    std::shared_ptr<Mapping> responses;
    uint32_t responses_key = 0;
};

struct Identification {
    std::string host;
    std::string subsystem;
    uint16_t controller_id = 0;
};

/// The listener, as one poller sees it. The poller calls these on the listener's thread.
class ReactorOwner {
public:
    virtual ~ReactorOwner() = default;

    virtual void adopted(ConnectionNumber connection) = 0;
    virtual void identified(ConnectionNumber connection, const Identification& who) = 0;
    virtual void admitted(ConnectionNumber connection) = 0;
    virtual void closing(ConnectionNumber connection, const target::Ending& ending) = 0;
    virtual void drained(ConnectionNumber connection) = 0;
    virtual void forgotten(ConnectionNumber connection, bool ring_worn_out) = 0;

    virtual void grow_pool(size_t reactor, size_t bytes) = 0;
    virtual void shrink_pool(size_t reactor, size_t regions) = 0;
};

}  // namespace nvmeofd::transport
