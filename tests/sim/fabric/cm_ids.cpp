// librdmacm: channels, events, ids and addresses.

#include <algorithm>

#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

EventChannel& event_channel_of(const rdma_cm_id& id) {
    return *static_cast<EventChannel*>(id.channel);
}

/// A connection request counts against its listener.
Id& accountable_for(const rdma_cm_event& event) {
    return *static_cast<Id*>(event.listen_id ? event.listen_id : event.id);
}

void remove_id(Id& id) {
    hang_up(id);
    EventChannel& channel = event_channel_of(id);
    --channel.users;
    std::erase_if(channel.events, [&](const std::unique_ptr<CmEvent>& event) {
        if (event->listen_id != &id) return event->id == &id;
        // A request that nobody has seen goes with its listener.
        Id& unseen = *static_cast<Id*>(event->id);
        hang_up(unseen);
        unseen.alive = false;
        --channel.users;
        --network().census.ids;
        return true;
    });
    channel.signal.set(!channel.events.empty());
}

bool clashes(const Id& id, const Ip& ip, uint16_t port, const Id& other) {
    if (&other == &id || !other.alive || other.state == Id::State::idle) return false;
    if (port_of(other.route.addr.src_addr) != port) return false;
    // Accepted connections go on holding their listener's port.
    if (id.reuses_address && other.reuses_address && other.state != Id::State::listening) return false;
    const Ip other_ip = Ip::of(other.route.addr.src_addr);
    const auto keeps_to_family = [](const Id& which, const Ip& its) {
        return its.family == AF_INET || which.one_family;
    };
    if (ip.family != other_ip.family && keeps_to_family(id, ip) && keeps_to_family(other, other_ip))
        return false;
    return ip.is_wildcard() || other_ip.is_wildcard() || ip == other_ip;
}

int bind_id(Id& id, const Ip& ip, uint16_t port) {
    if (id.state != Id::State::idle) return violation("the id is bound already");
    if (ip.family != AF_INET && ip.family != AF_INET6) return EAFNOSUPPORT;
    Device* device = device_with(ip);
    if (!device && !ip.is_wildcard()) return EADDRNOTAVAIL;
    if (port == 0) {
        port = network().next_port++;
        network().next_port |= 0x8000;
    } else if (std::ranges::any_of(network().ids,
                                   [&](const Id& other) { return clashes(id, ip, port, other); })) {
        return EADDRINUSE;
    }
    if (device) attach_to_device(id, *device);
    id.route.addr.src_storage = ip.with_port(port);
    id.state = Id::State::bound;
    return 0;
}

std::optional<Ip> source_for(const Ip& destination) {
    std::optional<Ip> source;
    int newest = -1;
    for (const Device& device : network().devices) {
        for (const Ip& address : device.addresses) {
            if (device.removed || device.index <= newest || !address.shares_subnet_with(destination))
                continue;
            source = address;
            newest = device.index;
        }
    }
    return source;
}

}  // namespace

extern "C" {

ibv_context** rdma_get_devices(int* count) {
    const Call call("rdma_get_devices");
    std::vector<ibv_context*> found;
    for (Device& device : network().devices) {
        if (!device.removed) found.push_back(&device.cm_context->context);
    }
    if (count) *count = static_cast<int>(found.size());
    if (found.empty()) return null_with(ENODEV);
    auto** list = new ibv_context* [found.size() + 1] {};
    std::ranges::copy(found, list);
    ++network().census.lists;
    return list;
}

void rdma_free_devices(ibv_context** list) {
    const Call call("rdma_free_devices");
    --network().census.lists;
    delete[] list;
}

rdma_event_channel* rdma_create_event_channel() {
    const Call call("rdma_create_event_channel");
    if (network().devices.empty()) return null_with(ENODEV);
    EventChannel& channel = network().event_channels.emplace_back();
    channel.fd = channel.signal.open();
    ++network().census.event_channels;
    return &channel;
}

void rdma_destroy_event_channel(rdma_event_channel* cm_channel) {
    const Call call("rdma_destroy_event_channel");
    auto& channel = *static_cast<EventChannel*>(cm_channel);
    if (retire(call, channel, network().census.event_channels) == 0) channel.signal.close();
}

int rdma_get_cm_event(rdma_event_channel* cm_channel, rdma_cm_event** taken) {
    const Call call("rdma_get_cm_event");
    auto& channel = *static_cast<EventChannel*>(cm_channel);
    if (!is_alive(channel)) return minus_one_with(EBADF);
    if (channel.events.empty()) return minus_one_with(nothing_to_read(channel.signal, nullptr));
    CmEvent* event = channel.events.front().release();
    channel.events.pop_front();
    channel.signal.set(!channel.events.empty());
    drive_own_qp(*event);
    accountable_for(*event).unacknowledged.add();
    ++network().census.unacknowledged_events;
    *taken = event;
    return 0;
}

int rdma_ack_cm_event(rdma_cm_event* cm_event) {
    const Call call("rdma_ack_cm_event");
    const std::unique_ptr<CmEvent> event(static_cast<CmEvent*>(cm_event));
    --accountable_for(*event).unacknowledged.count;
    --network().census.unacknowledged_events;
    return 0;
}

const char* rdma_event_str(rdma_cm_event_type type) {
    constexpr std::array names{
        "RDMA_CM_EVENT_ADDR_RESOLVED",  "RDMA_CM_EVENT_ADDR_ERROR",      "RDMA_CM_EVENT_ROUTE_RESOLVED",
        "RDMA_CM_EVENT_ROUTE_ERROR",    "RDMA_CM_EVENT_CONNECT_REQUEST", "RDMA_CM_EVENT_CONNECT_RESPONSE",
        "RDMA_CM_EVENT_CONNECT_ERROR",  "RDMA_CM_EVENT_UNREACHABLE",     "RDMA_CM_EVENT_REJECTED",
        "RDMA_CM_EVENT_ESTABLISHED",    "RDMA_CM_EVENT_DISCONNECTED",    "RDMA_CM_EVENT_DEVICE_REMOVAL",
        "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR", "RDMA_CM_EVENT_ADDR_CHANGE",
        "RDMA_CM_EVENT_TIMEWAIT_EXIT"};
    return names.at(type);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* user_context, rdma_port_space space) {
    const Call call("rdma_create_id");
    if (!channel) return minus_one_with(violation("an id without a channel blocks in every call"));
    if (space != RDMA_PS_TCP) return minus_one_with(violation("NVMe uses RDMA_PS_TCP"));
    if (!call.on(*static_cast<EventChannel*>(channel))) return minus_one_with(EBADF);
    *id = &make_id(channel, user_context);
    return 0;
}

int rdma_destroy_id(rdma_cm_id* cm_id) {
    const Call call("rdma_destroy_id");
    Id& id = *static_cast<Id*>(cm_id);
    if (const int code = retire(call, id, network().census.ids)) return minus_one_with(code);
    if (id.unacknowledged.would_deadlock()) violation("would wait for ever for an unacknowledged event");
    if (id.qp && qp_of(id.qp).alive) violation("its queue pair has to be destroyed first");
    remove_id(id);
    return 0;
}

int rdma_set_option(rdma_cm_id* cm_id, int level, int option, void* value, size_t length) {
    const Call call("rdma_set_option");
    Id& id = *static_cast<Id*>(cm_id);
    if (!call.on(id)) return minus_one_with(EINVAL);
    const bool is_flag = option == RDMA_OPTION_ID_AFONLY || option == RDMA_OPTION_ID_REUSEADDR;
    if (level != RDMA_OPTION_ID || length != (is_flag ? sizeof(int) : sizeof(uint8_t))) {
        return minus_one_with(violation("option {} of level {} with {} bytes", option, level, length));
    }
    if (option == RDMA_OPTION_ID_TOS) id.path.traffic_class = *static_cast<uint8_t*>(value);
    if (!is_flag) return 0;
    if (id.state != Id::State::idle) return minus_one_with(violation("this option has to precede binding"));
    (option == RDMA_OPTION_ID_AFONLY ? id.one_family : id.reuses_address) = *static_cast<int*>(value);
    return 0;
}

int rdma_bind_addr(rdma_cm_id* cm_id, sockaddr* address) {
    const Call call("rdma_bind_addr");
    Id& id = *static_cast<Id*>(cm_id);
    return minus_one_with(call.on(id) ? bind_id(id, Ip::of(*address), port_of(*address)) : EINVAL);
}

int rdma_listen(rdma_cm_id* cm_id, int backlog) {
    const Call call("rdma_listen");
    Id& id = *static_cast<Id*>(cm_id);
    if (!call.on(id)) return minus_one_with(EINVAL);
    if (id.state != Id::State::bound) return minus_one_with(violation("the id is not bound"));
    if (const int code = failure(Fault::listen, id.nic)) return minus_one_with(code);
    constexpr int longest_backlog = 1024;
    id.backlog = backlog > 0 ? std::min(backlog, longest_backlog) : longest_backlog;
    id.state = Id::State::listening;
    return 0;
}

int rdma_resolve_addr(rdma_cm_id* cm_id, sockaddr* source, sockaddr* destination, int) {
    const Call call("rdma_resolve_addr");
    Id& id = *static_cast<Id*>(cm_id);
    if (!call.on(id)) return minus_one_with(EINVAL);
    const Ip remote = Ip::of(*destination);
    const bool has_source = source && !Ip::of(*source).is_wildcard();
    const std::optional<Ip> local = has_source ? Ip::of(*source) : source_for(remote);
    if (local && id.state == Id::State::idle) {
        if (const int code = bind_id(id, *local, source ? port_of(*source) : 0)) return minus_one_with(code);
    }
    if (!id.nic || !device_with(remote)) {
        raise_cm(id, RDMA_CM_EVENT_ADDR_ERROR, id.nic ? -ETIMEDOUT : -ENETUNREACH);
        return 0;
    }
    id.route.addr.dst_storage = remote.with_port(port_of(*destination));
    id.state = Id::State::address_resolved;
    raise_cm(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    return 0;
}

int rdma_resolve_route(rdma_cm_id* cm_id, int) {
    const Call call("rdma_resolve_route");
    Id& id = *static_cast<Id*>(cm_id);
    if (!call.on(id)) return minus_one_with(EINVAL);
    if (id.nic && id.nic->removed) return minus_one_with(ENODEV);
    if (id.state != Id::State::address_resolved)
        return minus_one_with(violation("the address is not resolved"));
    if (failure(Fault::resolve_route, id.nic)) {
        raise_cm(id, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
        return 0;
    }
    publish_path(id);
    id.state = Id::State::route_resolved;
    raise_cm(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return 0;
}

__be16 rdma_get_src_port(rdma_cm_id* id) {
    return id->route.addr.src_sin.sin_port;
}

__be16 rdma_get_dst_port(rdma_cm_id* id) {
    return id->route.addr.dst_sin.sin_port;
}

}  // extern "C"

}  // namespace nvmeofd::sim
