#include "rdma/event_channel.hpp"

namespace nvmeofd::rdma {

bool ConnectionEvent::ends_connection() const {
    switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_DISCONNECTED:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return true;
    default: return false;
    }
}

std::string_view to_string(rdma_cm_event_type type) {
    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return "address resolved";
    case RDMA_CM_EVENT_ADDR_ERROR: return "address not resolved";
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return "route resolved";
    case RDMA_CM_EVENT_ROUTE_ERROR: return "route not resolved";
    case RDMA_CM_EVENT_CONNECT_REQUEST: return "connection requested";
    case RDMA_CM_EVENT_CONNECT_RESPONSE: return "connection accepted";
    case RDMA_CM_EVENT_CONNECT_ERROR: return "handshake failed";
    case RDMA_CM_EVENT_UNREACHABLE: return "peer unreachable";
    case RDMA_CM_EVENT_REJECTED: return "rejected by the peer";
    case RDMA_CM_EVENT_ESTABLISHED: return "established";
    case RDMA_CM_EVENT_DISCONNECTED: return "disconnected";
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return "RDMA device removed";
    case RDMA_CM_EVENT_ADDR_CHANGE: return "address moved to another device";
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return "connection expired";
    default: return "unknown rdma_cm event";
    }
}

EventChannel::EventChannel() : channel_(rdma_create_event_channel()) {
    if (channel_) {
        make_non_blocking(descriptor());
        return;
    }
    const int code = errno;
    if (code == ENODEV || code == ENOENT || code == ENOSYS) {
        throw Error(
            "no RDMA device is usable: check that `rdma link` lists one, that the package ibverbs-providers "
            "is installed and that the module rdma_ucm is loaded (`modprobe rdma_ucm`)",
            ENODEV);
    }
    if (code == EACCES || code == EPERM) {
        throw Error(
            "no permission to open /dev/infiniband/rdma_cm: the udev rules of the package rdma-core "
            "open it to all users; a container must be given /dev/infiniband",
            code);
    }
    throw_errno("cannot open the RDMA connection manager", code);
}

std::optional<ConnectionEvent> EventChannel::next() {
    rdma_cm_event* raw = nullptr;
    if (rdma_get_cm_event(get(), &raw)) return std::nullopt;

    // Declared first: destroying the request's id waits for the acknowledgement.
    ConnectionEvent event{.type = raw->event, .status = raw->status, .context = raw->id->context};
    const Handle<rdma_cm_event, rdma_ack_cm_event> acknowledge(raw);
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        event.context = raw->listen_id->context;
        event.request = ConnectionId(raw->id);
        event.request.set_context(nullptr);
    }
    const rdma_conn_param& offer = raw->param.conn;
    if (const auto* data = static_cast<const std::byte*>(offer.private_data)) {
        event.private_data.assign(data, data + offer.private_data_len);
    }
    event.read_depths = {.initiator = offer.initiator_depth, .responder = offer.responder_resources};
    return event;
}

}  // namespace nvmeofd::rdma
