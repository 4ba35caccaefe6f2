#pragma once

#include "core/buffer_pool.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/transport/connection_table.hpp"
#include "nvmf/transport/rdma/receive_ring.hpp"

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
///                            <- drained      the NIC has flushed everything, or timed out
///     destroys it           destroyed ->
///                            <- forgotten    its completions are gone, and the buffers the NIC used are free
///
/// The poller's half of the connection exists until its last command has left the disk.
namespace nvmeofd::transport {

using ConnectionNumber = uint64_t;
using DeviceNumber = uint64_t;

/// What one poller has on one device.
struct DevicePollerSetup {
    DeviceNumber device = 0;
    rdma::CompletionChannel* channel = nullptr;
    const std::byte* zeroes = nullptr;  ///< zero bytes, enough for the largest read
    uint32_t zeroes_key = 0;
    std::vector<uint32_t> region_keys;
    bool shared_completions = true;  ///< if false, each connection has its own completion queue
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

    /// Registered room for `origin.entries + send_slots` responses, if the device cannot send them inline.
    std::shared_ptr<Mapping> responses;
    uint32_t responses_key = 0;
};

/// The messages from a poller to the listener. They run on the listener's thread.
class GroupOwner {
public:
    virtual ~GroupOwner() = default;

    virtual void adopted(ConnectionNumber connection) = 0;
    virtual void identified(ConnectionNumber connection, const Identification& who) = 0;  ///< after Connect
    virtual void admitted(ConnectionNumber connection) = 0;  ///< after any authentication
    virtual void closing(ConnectionNumber connection, const target::CloseReason& reason) = 0;
    virtual void drained(ConnectionNumber connection) = 0;
    virtual void forgotten(ConnectionNumber connection, bool ring_depleted) = 0;
    virtual void halted(DeviceNumber device) = 0;  ///< see DevicePoller::halt()
};

}  // namespace nvmeofd::transport
