// librdmacm: connecting, accepting and disconnecting, and the queue pairs that it drives itself.

#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

constexpr unsigned remote_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

/// Null, with errno set, if the call has to fail.
Id* usable_id(const Call& call, rdma_cm_id* cm_id) {
    Id& id = *static_cast<Id*>(cm_id);
    if (!call.on(id)) return null_with(EINVAL);
    if (!id.nic) return null_with(violation("the id has no device yet"));
    return id.nic->removed ? null_with(ENODEV) : &id;
}

/// The attributes for the state that `attributes` names. They hold the peer's depths, unclamped.
int suggest_attributes(const Id& id, ibv_qp_attr& attributes, int& mask) {
    const ibv_qp_state state = attributes.qp_state;
    const rdma_conn_param& peer = id.peer.parameters;
    if (id.state > Id::State::established) return EINVAL;
    attributes = {.qp_state = state, .port_num = 1};
    if (id.nic->profile.is_iwarp) {
        attributes.qp_access_flags = remote_access;
        mask = state == IBV_QPS_RTS ? IBV_QP_PORT : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
    } else if (state == IBV_QPS_INIT) {
        // Before a handshake there is no access at all, which is why INIT is entered twice.
        if (id.connection)
            attributes.qp_access_flags = peer.responder_resources ? remote_access : +IBV_ACCESS_REMOTE_WRITE;
        mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    } else if (id.state < Id::State::responded) {
        return violation("the peer's queue pair is not known yet");
    } else if (state == IBV_QPS_RTR) {
        attributes.path_mtu = mtu_of(*id.nic);
        attributes.dest_qp_num = peer.qp_num;
        attributes.max_dest_rd_atomic = peer.responder_resources;
        mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    } else {
        attributes.rnr_retry = peer.rnr_retry_count;
        attributes.max_rd_atomic = peer.initiator_depth;
        mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC;
    }
    return 0;
}

int move_own_qp(const Id& id, ibv_qp_state state, const rdma_conn_param* depths = nullptr) {
    if (!is_alive(qp_of(id.qp))) return EINVAL;
    ibv_qp_attr attributes{.qp_state = state};
    int mask = IBV_QP_STATE;
    if (state != IBV_QPS_ERR) {
        if (const int code = suggest_attributes(id, attributes, mask)) return code;
    }
    if (depths) {
        attributes.max_rd_atomic = depths->initiator_depth;
        attributes.max_dest_rd_atomic = depths->responder_resources;
    }
    return modify_qp(qp_of(id.qp), attributes, mask);
}

int make_own_qp_ready(const Id& id, const rdma_conn_param* depths) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        if (const int code = move_own_qp(id, state, depths)) return code;
    }
    return 0;
}

int create_own_qp(const Call& call, rdma_cm_id* cm_id, const ibv_qp_init_attr_ex& attributes) {
    Id* id = usable_id(call, cm_id);
    if (!id) return -1;
    if (id->qp) return minus_one_with(violation("the id has a queue pair already"));
    if (id->state > Id::State::established) return minus_one_with(EINVAL);
    id->qp = create_qp(id->verbs, attributes);
    if (!id->qp) return -1;
    id->pd = attributes.pd;
    const int code = move_own_qp(*id, IBV_QPS_INIT);
    if (code) destroy_qp(call, qp_of(std::exchange(id->qp, nullptr)));
    return minus_one_with(code);
}

Qp* named_qp(const Id& id, const rdma_conn_param& parameters) {
    if (id.qp) return is_alive(qp_of(id.qp)) ? &qp_of(id.qp) : nullptr;
    const auto found = id.nic->queue_pairs.find(parameters.qp_num);
    if (found == id.nic->queue_pairs.end()) return null_with(violation("qp_num names no queue pair"));
    if (static_cast<bool>(parameters.srq) != (found->second->qp_base.srq != nullptr)) {
        violation("srq does not match the queue pair");
    }
    return found->second;
}

int check_terms(const Id& id, const rdma_conn_param& parameters, size_t most_private_bytes) {
    const uint8_t deepest = id.nic->profile.read_depth;
    if (parameters.initiator_depth > deepest || parameters.responder_resources > deepest) {
        return violation("a READ depth above the device's {}", deepest);
    }
    if (parameters.private_data_len > most_private_bytes) return violation("too much private data");
    return 0;
}

int check_external_qp(const Id& id, const Qp& qp) {
    if (id.nic->profile.is_iwarp) return 0;
    if (qp.state() == IBV_QPS_ERR) return 0;  // it may have failed since it was made ready
    if (qp.state() != IBV_QPS_RTS) return violation("the queue pair is not in RTS");
    if (qp.attributes.dest_qp_num != id.peer.parameters.qp_num) return violation("the wrong dest_qp_num");
    if (qp.attributes.max_rd_atomic > id.peer.parameters.initiator_depth) {
        return violation("max_rd_atomic is above what the peer serves");
    }
    return 0;
}

Terms terms_with(const void* private_data, size_t length) {
    const auto* first = static_cast<const std::byte*>(private_data);
    return {.private_data = {first, first + length}};
}

/// Joins `qp` to the id's connection, and tells the peer.
void offer(Id& id, Qp& qp, const rdma_conn_param& parameters, Message::Kind kind) {
    qp.connection = id.connection;
    qp.side = id.side;
    id.connection->ends.at(id.side).qp = &qp;
    if (id.nic->profile.is_iwarp) {
        qp.attributes.max_rd_atomic = parameters.initiator_depth;
        qp.attributes.max_dest_rd_atomic = parameters.responder_resources;
    }
    Terms terms = terms_with(parameters.private_data, parameters.private_data_len);
    terms.parameters = parameters;
    terms.parameters.qp_num = qp.qp_base.qp_num;
    std::swap(terms.parameters.initiator_depth, terms.parameters.responder_resources);
    send_to(*id.connection, 1 - id.side, {.kind = kind, .terms = std::move(terms)});
}

int send_ready(Id& id) {
    if (id.state != Id::State::responded) return EINVAL;
    id.state = Id::State::established;
    if (!failure(Fault::ready_message, id.nic)) {
        send_to(*id.connection, Connection::passive, {.kind = Message::Kind::ready});
    }
    return 0;
}

int accept_request(Id& id, const rdma_conn_param& parameters) {
    if (id.state == Id::State::closed) return EINVAL;  // the peer has given up
    if (id.state != Id::State::requested) return violation("there is no request to accept");
    if (const int code = check_terms(id, parameters, 196)) return code;
    if (parameters.initiator_depth > id.peer.parameters.initiator_depth) {
        return violation("initiator_depth is above what the peer serves");
    }
    Qp* qp = named_qp(id, parameters);
    if (!qp) return EINVAL;
    if (const int code = id.qp ? make_own_qp_ready(id, &parameters) : check_external_qp(id, *qp)) return code;
    if (const int code = failure(Fault::accept, id.nic)) {
        hang_up(id);
        if (id.qp) move_own_qp(id, IBV_QPS_ERR);
        return code;
    }
    id.state = Id::State::accepted;
    id.hears_events = true;
    offer(id, *qp, parameters, Message::Kind::reply);
    if (id.nic->profile.is_iwarp) {
        qp->attributes.qp_state = IBV_QPS_RTS;
        establish(id);
    }
    return 0;
}

int request_connection(Id& id, const rdma_conn_param& parameters) {
    if (id.state != Id::State::route_resolved) return violation("the route is not resolved");
    if (const int code = check_terms(id, parameters, 56)) return code;
    Qp* qp = named_qp(id, parameters);
    if (!qp) return EINVAL;
    if (const int code = failure(Fault::connect, id.nic)) return code;

    Connection& connection = network().connections.emplace_back();
    const Device* destination = device_with(Ip::of(id.route.addr.dst_addr));
    connection.info = {
        .id = static_cast<uint32_t>(network().connections.size()),
        .source_port = port_of(id.route.addr.src_addr),
        .source_address = Ip::of(id.route.addr.src_addr).text(),
        .active_device = id.nic->name,
        .passive_device = destination ? destination->name : "",
        .private_data = terms_with(parameters.private_data, parameters.private_data_len).private_data};
    connection.ends[Connection::active].id = &id;
    id.connection = &connection;
    id.state = Id::State::connecting;
    offer(id, *qp, parameters, Message::Kind::request);
    return 0;
}

}  // namespace

void drive_own_qp(rdma_cm_event& event) {
    Id& id = *static_cast<Id*>(event.id);
    if (!id.qp) return;
    if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        event.status = make_own_qp_ready(id, nullptr);
        if (event.status == 0) event.status = send_ready(id);
        event.event = event.status ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
        if (event.status) move_own_qp(id, IBV_QPS_ERR);
    } else if (event.event == RDMA_CM_EVENT_REJECTED) {
        move_own_qp(id, IBV_QPS_ERR);
    }
}

extern "C" {

int rdma_init_qp_attr(rdma_cm_id* cm_id, ibv_qp_attr* attributes, int* mask) {
    const Call call("rdma_init_qp_attr");
    const Id* id = usable_id(call, cm_id);
    return id ? minus_one_with(suggest_attributes(*id, *attributes, *mask)) : -1;
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attributes) {
    const Call call("rdma_create_qp");
    return create_own_qp(call, id, extend(pd, *attributes));
}

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* attributes) {
    const Call call("rdma_create_qp_ex");
    return create_own_qp(call, id, *attributes);
}

void rdma_destroy_qp(rdma_cm_id* id) {
    const Call call("rdma_destroy_qp");
    if (!is_alive(*static_cast<Id*>(id))) return;
    if (id->qp) {
        destroy_qp(call, qp_of(std::exchange(id->qp, nullptr)));
    } else {
        violation("the id has no queue pair");
    }
}

int rdma_connect(rdma_cm_id* cm_id, rdma_conn_param* parameters) {
    const Call call("rdma_connect");
    Id* id = usable_id(call, cm_id);
    return id ? minus_one_with(request_connection(*id, *parameters)) : -1;
}

int rdma_establish(rdma_cm_id* cm_id) {
    const Call call("rdma_establish");
    Id* id = usable_id(call, cm_id);
    if (!id) return -1;
    if (id->qp || id->state < Id::State::responded) {
        return minus_one_with(violation("this is for an external queue pair, after CONNECT_RESPONSE"));
    }
    const int code = check_external_qp(*id, *id->connection->ends.at(id->side).qp);
    return minus_one_with(code ? code : send_ready(*id));
}

int rdma_accept(rdma_cm_id* cm_id, rdma_conn_param* parameters) {
    const Call call("rdma_accept");
    Id* id = usable_id(call, cm_id);
    return id ? minus_one_with(accept_request(*id, *parameters)) : -1;
}

int rdma_reject(rdma_cm_id* cm_id, const void* private_data, uint8_t length) {
    const Call call("rdma_reject");
    Id* id = usable_id(call, cm_id);
    if (!id) return -1;
    if (id->state != Id::State::requested && id->state != Id::State::responded) return minus_one_with(EINVAL);
    id->state = Id::State::closed;
    send_to(*id->connection, 1 - id->side,
            {Message::Kind::reject, terms_with(private_data, length), reject_by_consumer});
    return 0;
}

int rdma_notify(rdma_cm_id* cm_id, ibv_event_type event) {
    const Call call("rdma_notify");
    Id* id = usable_id(call, cm_id);
    if (!id) return -1;
    if (event != IBV_EVENT_COMM_EST) return minus_one_with(violation("only COMM_EST is for the CM"));
    if (id->state != Id::State::accepted)
        return minus_one_with(id->state == Id::State::established ? EISCONN : EINVAL);
    establish(*id);
    return 0;
}

/// Sends nothing for a connection that is not established yet: only destroying the id ends that.
int rdma_disconnect(rdma_cm_id* cm_id) {
    const Call call("rdma_disconnect");
    Id* id = usable_id(call, cm_id);
    if (!id) return -1;
    if (id->qp) move_own_qp(*id, IBV_QPS_ERR);
    if (!id->connection) return minus_one_with(EINVAL);
    if (id->state == Id::State::established) {
        hang_up(*id);
        id->state = Id::State::disconnecting;
    } else if (id->state == Id::State::asked_to_disconnect) {
        hang_up(*id);
        begin_timewait(*id);
    }
    return 0;
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
    const Call call("rdma_get_remote_ece");
    if (!usable_id(call, id)) return -1;
    *ece = {.vendor_id = static_cast<Id*>(id)->nic->profile.has_direct_verbs ? 0x15b3U : 0U};
    return minus_one_with(id->qp ? EINVAL : 0);
}

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
    const Call call("rdma_set_local_ece");
    if (!usable_id(call, id)) return -1;
    return minus_one_with(id->qp || !ece->vendor_id || ece->comp_mask ? EINVAL : 0);
}

}  // extern "C"

}  // namespace nvmeofd::sim
