#pragma once

#include <optional>
#include <vector>

#include "rdma/connection_id.hpp"

namespace nvmeofd::rdma {

/// How many RDMA READs may be outstanding on a connection, from this side's point of view.
struct ReadDepths {
    uint8_t initiator = 0;  ///< ours, against the peer's memory
    uint8_t responder = 0;  ///< the peer's, against ours
};

/// A copy of an rdma_cm event. The original is acknowledged, so any id may be destroyed at once.
struct ConnectionEvent {
    rdma_cm_event_type type{};

    /// A negative errno value or, for REJECTED on InfiniBand and RoCE, the reject reason.
    int status = 0;

    /// Of the id that the event concerns; for CONNECT_REQUEST, of the listener.
    void* context = nullptr;

    /// CONNECT_REQUEST only: the new connection, with a null context. Dropping it refuses the peer.
    ConnectionId request;

    /// InfiniBand and RoCE pad it with zeros.
    std::vector<std::byte> private_data;

    /// The most that the peer allows.
    ReadDepths read_depths;

    /// Whether the connection is over, or will never be.
    bool ends_connection() const;
};

/// "disconnected", "peer unreachable" and so on.
std::string_view to_string(rdma_cm_event_type type);

/// Where rdma_cm reports on its ids. It never blocks.
class EventChannel {
public:
    /// Throws Error, with the code ENODEV on a machine that has no RDMA device yet.
    EventChannel();

    rdma_event_channel* get() const { return channel_.get(); }

    /// Readable while next() has something.
    int descriptor() const { return channel_->fd; }
    std::optional<ConnectionEvent> next();

private:
    Handle<rdma_event_channel, rdma_destroy_event_channel> channel_;
};

}  // namespace nvmeofd::rdma
