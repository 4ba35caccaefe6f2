// The kernel's connection manager: what each message does to the id that it reaches.

#include <algorithm>

#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

using IdState = Id::State;

// InfiniBand and RoCE carry private data in fields of a fixed size.
constexpr size_t request_bytes = 56;
constexpr size_t reply_bytes = 196;
constexpr size_t reject_bytes = 148;

bool is_iwarp(const Id& id) {
    return id.nic->profile.is_iwarp;
}

Terms padded(const Id& id, Terms terms, size_t bytes) {
    if (!is_iwarp(id)) terms.private_data.resize(bytes);
    return terms;
}

Qp* live_qp(const Id& id) {
    Qp* qp = id.connection->ends.at(id.side).qp;
    return qp && qp->alive ? qp : nullptr;
}

void tell_peer(const Id& id, Message message) {
    send_to(*id.connection, 1 - id.side, std::move(message));
}

Id* find_listener(const sockaddr& destination) {
    const Ip wanted = Ip::of(destination);
    for (Id& id : network().ids) {
        if (!id.alive || id.state != IdState::listening || (id.nic && id.nic->removed)) continue;
        const sockaddr& bound = id.route.addr.src_addr;
        const Ip ip = Ip::of(bound);
        const bool family_fits = ip.family == wanted.family || (ip.family == AF_INET6 && !id.one_family);
        if (port_of(bound) == port_of(destination) && (ip == wanted || (ip.is_wildcard() && family_fits)))
            return &id;
    }
    return nullptr;
}

bool backlog_is_full(const Id& listener) {
    const auto& events = static_cast<EventChannel*>(listener.channel)->events;
    return std::ranges::count_if(events, [&](const auto& event) { return event->listen_id == &listener; }) >=
           listener.backlog;
}

void receive_request(Connection& connection, const Terms& terms) {
    const rdma_addr& addresses = connection.ends[Connection::active].id->route.addr;
    Device* device = device_with(Ip::of(addresses.dst_addr));
    Id* listener = device ? find_listener(addresses.dst_addr) : nullptr;
    if (!listener || backlog_is_full(*listener)) {
        return send_to(
            connection, Connection::active,
            {.kind = Message::Kind::reject, .reason = listener ? reject_by_consumer : reject_no_listener});
    }
    Id& id = make_id(listener->channel, listener->context);
    attach_to_device(id, *device);
    id.route.addr.src_storage = addresses.dst_storage;
    id.route.addr.dst_storage = addresses.src_storage;
    id.path = connection.ends[Connection::active].id->path;
    publish_path(id);
    id.state = IdState::requested;
    id.reuses_address = listener->reuses_address;
    id.one_family = listener->one_family;
    id.peer = terms;
    id.connection = &connection;
    id.side = Connection::passive;
    connection.ends[Connection::passive].id = &id;
    raise_cm(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0, padded(id, terms, request_bytes));
    static_cast<EventChannel*>(id.channel)->events.back()->listen_id = listener;
    id.hears_events = false;
}

void receive_reply(Id& id, const Terms& terms) {
    if (id.state != IdState::connecting) return;
    id.peer = terms;
    id.state = IdState::responded;
    if (!is_iwarp(id)) return raise_cm(id, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, padded(id, terms, reply_bytes));
    Qp* qp = live_qp(id);
    if (!qp || qp->state() == IBV_QPS_ERR) return give_up(id);
    qp->attributes.qp_state = IBV_QPS_RTS;
    id.state = IdState::established;
    raise_cm(id, RDMA_CM_EVENT_ESTABLISHED, 0, terms);
}

void receive_reject(Id& id, const Message& message) {
    if (is_iwarp(id) && id.state == IdState::established) return give_up(id);
    if (id.state >= IdState::disconnecting) return;
    id.state = IdState::closed;
    raise_cm(id, RDMA_CM_EVENT_REJECTED, is_iwarp(id) ? -ECONNREFUSED : message.reason,
             padded(id, message.terms, reject_bytes));
}

void receive_disconnect(Id& id) {
    if (is_iwarp(id)) return give_up(id);
    if (id.state == IdState::closed || id.state == IdState::disconnecting) {
        tell_peer(id, {.kind = Message::Kind::disconnect_reply});
        return give_up(id);
    }
    id.state = IdState::asked_to_disconnect;
    raise_cm(id, RDMA_CM_EVENT_DISCONNECTED);
}

void receive(Id& id, const Message& message) {
    switch (message.kind) {
    case Message::Kind::request: break;
    case Message::Kind::reply: return receive_reply(id, message.terms);
    case Message::Kind::ready: return establish(id);
    case Message::Kind::reject: return receive_reject(id, message);
    case Message::Kind::disconnect: return receive_disconnect(id);
    case Message::Kind::disconnect_reply: return give_up(id);
    case Message::Kind::timewait_over: return raise_cm(id, RDMA_CM_EVENT_TIMEWAIT_EXIT);
    }
}

bool deliver(Connection& connection, int side) {
    Connection::End& end = connection.ends.at(side);
    if (end.inbox.empty()) return false;
    const Message message = std::move(end.inbox.front());
    end.inbox.pop_front();
    if (connection.black_holed && message.kind != Message::Kind::timewait_over) return true;
    if (message.kind == Message::Kind::request) {
        receive_request(connection, message.terms);
    } else if (end.id && end.id->alive && !end.id->nic->removed) {
        receive(*end.id, message);
    } else if (message.kind == Message::Kind::disconnect) {
        send_to(connection, 1 - side, {.kind = Message::Kind::disconnect_reply});
    }
    return true;
}

}  // namespace

Device* device_with(const Ip& address) {
    for (Device& device : network().devices) {
        if (!device.removed && std::ranges::count(device.addresses, address)) return &device;
    }
    return nullptr;
}

Id& make_id(rdma_event_channel* channel, void* user_context) {
    Id& id = network().ids.emplace_back();
    id.channel = channel;
    id.context = user_context;
    id.ps = RDMA_PS_TCP;
    id.qp_type = IBV_QPT_RC;
    ++static_cast<EventChannel*>(channel)->users;
    ++network().census.ids;
    return id;
}

void attach_to_device(Id& id, Device& device) {
    id.nic = &device;
    id.verbs = &device.cm_context->context;
    id.port_num = 1;
}

void publish_path(Id& id) {
    if (is_iwarp(id)) return;
    id.path.mtu = mtu_of(*id.nic);
    id.route.path_rec = &id.path;
    id.route.num_paths = 1;
}

void raise_cm(Id& id, rdma_cm_event_type type, int status, const Terms& terms) {
    if (!id.hears_events) return;
    network().fingerprint.add(type);
    auto event = std::make_unique<CmEvent>();
    event->id = &id;
    event->event = type;
    event->status = status;
    event->private_data = terms.private_data;
    event->param.conn = terms.parameters;
    event->param.conn.private_data = terms.private_data.empty() ? nullptr : event->private_data.data();
    event->param.conn.private_data_len = static_cast<uint8_t>(terms.private_data.size());
    auto& channel = *static_cast<EventChannel*>(id.channel);
    channel.events.push_back(std::move(event));
    channel.signal.set(true);
}

void send_to(Connection& connection, int side, Message message) {
    connection.ends.at(side).inbox.push_back(std::move(message));
    if (!std::exchange(connection.busy, true)) network().busy_connections.push_back(&connection);
}

void establish(Id& id) {
    if (id.state != IdState::accepted) return;
    id.state = IdState::established;
    id.connection->info.established = true;
    raise_cm(id, RDMA_CM_EVENT_ESTABLISHED);
}

void begin_timewait(Id& id) {
    id.state = IdState::closed;
    if (!is_iwarp(id)) send_to(*id.connection, id.side, {.kind = Message::Kind::timewait_over});
}

void hang_up(Id& id) {
    switch (id.state) {
    case IdState::connecting: tell_peer(id, {.kind = Message::Kind::reject, .reason = reject_timeout}); break;
    case IdState::responded:
    case IdState::requested:
    case IdState::accepted:
        tell_peer(id, {.kind = Message::Kind::reject, .reason = reject_by_consumer});
        break;
    case IdState::established: tell_peer(id, {.kind = Message::Kind::disconnect}); break;
    case IdState::asked_to_disconnect: tell_peer(id, {.kind = Message::Kind::disconnect_reply}); break;
    default: break;
    }
    id.state = IdState::closed;
}

void give_up(Id& id) {
    if (id.state == IdState::closed || id.state == IdState::asked_to_disconnect) return;
    if (id.state >= IdState::established) {
        raise_cm(id, RDMA_CM_EVENT_DISCONNECTED);
        begin_timewait(id);
    } else {
        raise_cm(id, is_iwarp(id) ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
        id.state = IdState::closed;
    }
    if (Qp* qp = live_qp(id); qp && is_iwarp(id)) enter_error(*qp);
}

bool advance(Connection& connection) {
    const int first = static_cast<int>(network().dice.below(2));
    return !connection.paused && (deliver(connection, first) || deliver(connection, 1 - first));
}

}  // namespace nvmeofd::sim
