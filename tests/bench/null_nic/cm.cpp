// The entry points of librdmacm.
#include <sys/eventfd.h>

#include <thread>

#include "tests/bench/host/measurement.hpp"
#include "tests/bench/null_nic/model.hpp"

namespace bench::null_nic {
namespace {

void raise_cm(rdma_cm_id* id, rdma_cm_event* event) {
    auto* channel = reinterpret_cast<EventChannel*>(id->channel);
    event->id = id;
    const std::lock_guard guard(channel->lock);
    channel->events.push_back(event);
    eventfd_write(channel->cm.fd, 1);
}

}  // namespace

void request_connection(uint16_t queue_id) {
    auto* id = new Id{*listener, controller.connection_request(queue_id)};
    id->cm.verbs = device(), id->cm.port_num = 1;
    id->cm.route.addr.dst_storage = id->cm.route.addr.src_storage;
    auto* event = new rdma_cm_event{.listen_id = listener, .event = RDMA_CM_EVENT_CONNECT_REQUEST};
    event->param.conn = {.private_data = &id->private_data,
                         .private_data_len = sizeof id->private_data,
                         .initiator_depth = 16,
                         .retry_count = 7,
                         .rnr_retry_count = 7};
    raise_cm(&id->cm, event);
}

extern "C" {

ibv_context** rdma_get_devices(int* count) {
    static ibv_context* list[] = {device(), nullptr};
    if (count) *count = 1;
    return list;
}

void rdma_free_devices(ibv_context**) {}

rdma_event_channel* rdma_create_event_channel() {
    return &(new EventChannel{.cm = {eventfd(0, EFD_SEMAPHORE)}})->cm;
}

void rdma_destroy_event_channel(rdma_event_channel*) {}

int rdma_get_cm_event(rdma_event_channel* cm, rdma_cm_event** event) {
    auto* channel = reinterpret_cast<EventChannel*>(cm);
    if (eventfd_t one; eventfd_read(cm->fd, &one)) return -1;
    const std::lock_guard guard(channel->lock);
    *event = channel->events.front();
    channel->events.pop_front();
    return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
    return delete event, 0;
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space) {
    *id = &(new Id{.cm = {.channel = channel, .context = context, .ps = space, .qp_type = IBV_QPT_RC}})->cm;
    return 0;
}

int rdma_destroy_id(rdma_cm_id*) {
    return 0;
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
    return id->channel = channel, 0;
}

int rdma_set_option(rdma_cm_id*, int, int, void*, size_t) {
    return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
    std::memcpy(&id->route.addr.src_storage, address,
                address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    id->verbs = device(), id->port_num = 1;
    return 0;
}

int rdma_listen(rdma_cm_id* id, int) {
    if (listener) return 0;
    listener = id;
    std::thread([] {
        await_start();
        request_connection(0);
    }).detach();
    return 0;
}

int rdma_init_qp_attr(rdma_cm_id*, ibv_qp_attr* attributes, int* mask) {
    *attributes = {.qp_state = attributes->qp_state, .max_rd_atomic = 16}, *mask = IBV_QP_STATE;
    return 0;
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attributes) {
    return (id->qp = ibv_create_qp(id->pd = pd, attributes)) ? 0 : -1;
}

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* attributes) {
    id->pd = attributes->pd;
    return (id->qp = create_qp(*attributes)) ? 0 : -1;
}

void rdma_destroy_qp(rdma_cm_id* id) {
    id->qp = nullptr;
}

int rdma_get_remote_ece(rdma_cm_id*, ibv_ece* ece) {
    return *ece = {}, 0;
}

int rdma_set_local_ece(rdma_cm_id*, ibv_ece*) {
    return 0;
}

int rdma_notify(rdma_cm_id*, ibv_event_type) {
    return 0;
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
    Qp* qp = id->qp ? qp_of(id->qp) : all_qps.at(parameters->qp_num - first_qp_number).load();
    if (id->qp) id->qp->state = IBV_QPS_RTS;
    if (qp->verbs.qp_base.state != IBV_QPS_RTS) fail("external queue pair accepted before RTS");
    qp->host = std::make_unique<HostQueue>(controller, reinterpret_cast<Id*>(id)->private_data[1]);
    raise_cm(id, new rdma_cm_event{.event = RDMA_CM_EVENT_ESTABLISHED});
    static std::mutex attach;
    const std::lock_guard guard(attach);
    Cq* cq = cq_of(qp->verbs.qp_base.recv_cq);
    cq->qps.at(cq->qp_count) = qp;
    ++cq->qp_count;
    wake(cq);
    return 0;
}

int rdma_reject(rdma_cm_id*, const void* data, uint8_t bytes) {
    fail("connection rejected with status", bytes >= 4 ? get<uint16_t>(data, 2) : 0);
}

int rdma_disconnect(rdma_cm_id*) {
    fail("the target disconnected");
}

}  // extern "C"
}  // namespace bench::null_nic
