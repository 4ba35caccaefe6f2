#pragma once

#include <rdma/rdma_cma.h>

#include <optional>
#include <span>

#include "core/address.hpp"
#include "core/clock.hpp"
#include "rdma/handle.hpp"

namespace nvmeofd::rdma {

class EventChannel;

/// An rdma_cm identifier: a listener, or one end of a connection. It must not outlive its channel,
/// nor be outlived by its queue pair.
class ConnectionId {
public:
    ConnectionId() = default;

    /// `context` comes back in each of its events. Throws Error.
    explicit ConnectionId(EventChannel& channel, void* context = nullptr);
    explicit ConnectionId(rdma_cm_id* adopted) : id_(adopted) {}

    explicit operator bool() const { return id_ != nullptr; }
    rdma_cm_id* get() const { return id_.get(); }
    void set_context(void* context) { id_->context = context; }

    /// Null for a wildcard listener, and until an address is resolved.
    ibv_context* verbs() const { return id_->verbs; }

    /// Both throw Error. Its code is EADDRINUSE for a busy port, EADDRNOTAVAIL for an address that
    /// this machine lacks, and ENODEV for one that is on no RDMA device.
    void bind(const Address& address);
    void listen(const Address& address, int backlog = 1024);

    /// The active side, in this order. All throw Error; the last two answer with an event. An empty
    /// `source` leaves the choice to the routing table.
    void set_type_of_service(uint8_t tos);
    void resolve_address(const Address& source, const Address& destination, Duration timeout);
    void resolve_route(Duration timeout);

    /// Refuses a request. If that fails, the peer is gone or learns of it when the id is destroyed.
    void reject(std::span<const std::byte> private_data);

    /// Call it on IBV_EVENT_COMM_EST, which means that data arrived before the handshake's last message.
    void notify_established();

    Address local_address() const { return Address(id_->route.addr.src_addr); }
    Address peer_address() const { return Address(id_->route.addr.dst_addr); }

    /// From the connection's path record, which iWARP does not have.
    std::optional<uint8_t> traffic_class() const;
    std::optional<uint32_t> path_mtu_bytes() const;

private:
    const ibv_sa_path_rec* path() const { return id_->route.num_paths > 0 ? id_->route.path_rec : nullptr; }

    Handle<rdma_cm_id, rdma_destroy_id> id_;
};

}  // namespace nvmeofd::rdma
