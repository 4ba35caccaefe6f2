// Stands in for librdmacm, on top of the real libibverbs. Only the passive side exists.
#include "tests/bench/soft_connectx/connection_manager.hpp"

#include <sys/eventfd.h>

#include <deque>

#include "tests/bench/soft_connectx/host.hpp"
#include "tests/bench/soft_connectx/stepping.hpp"

namespace bench::soft_connectx {
namespace {

/// The host is a ConnectX too, and offers enhanced connection establishment (ECE).
constexpr ibv_ece host_enhancements{.vendor_id = 0x15b3, .options = 0x10000001};

struct Channel {
    rdma_event_channel cm;
    std::mutex lock;
    std::deque<rdma_cm_event*> events;
};

struct Id {
    rdma_cm_id cm;
    bool requested;
    bool listening;
    PrivateData private_data;
};

/// Guarded by the card's lock. The oldest is first.
std::vector<Id*>& all_ids() {
    static auto& ids = *new std::vector<Id*>;
    return ids;
}

std::atomic<ibv_context*> current_context;
std::atomic<bool> context_is_stale;

Channel& channel_of(rdma_event_channel* channel) {
    return *reinterpret_cast<Channel*>(channel);
}

bool card_is_removed() {
    const std::lock_guard guard(card().lock);
    return card().removed;
}

/// Opens the card, unless it is removed. As in librdmacm, a removed card's context is closed only when
/// another is found.
ibv_context* device() {
    static std::mutex opening;
    const std::lock_guard guard(opening);
    if (card_is_removed()) return nullptr;
    if (context_is_stale.exchange(false)) ibv_close_device(current_context.exchange(nullptr));
    if (current_context) return current_context;
    ibv_device** const list = ibv_get_device_list(nullptr);
    ibv_context* const context = list && list[0] ? ibv_open_device(list[0]) : nullptr;
    if (!context) fail("libibverbs cannot open the card: is libmlx5 installed?", errno);
    ibv_free_device_list(list);
    step_before_polls(*context);
    return current_context = context;
}

void enqueue(rdma_event_channel* to, rdma_cm_event* event) {
    const std::lock_guard guard(channel_of(to).lock);
    channel_of(to).events.push_back(event);
    eventfd_write(to->fd, 1);
}

std::deque<rdma_cm_event*> withdraw_events(rdma_cm_id* id) {
    Channel& channel = channel_of(id->channel);
    const std::lock_guard guard(channel.lock);
    std::deque<rdma_cm_event*> withdrawn;
    const auto concerns_id = [id](const rdma_cm_event* event) {
        return event->id == id || event->listen_id == id;
    };
    std::ranges::copy_if(channel.events, std::back_inserter(withdrawn), concerns_id);
    std::erase_if(channel.events, concerns_id);
    return withdrawn;
}

/// A listener takes with it the requests that the target has not seen yet.
void destroy(rdma_cm_id* id) {
    host().lost(id);
    for (const rdma_cm_event* event : withdraw_events(id)) {
        if (event->id != id) destroy(event->id);
        delete event;
    }
    std::erase(all_ids(), reinterpret_cast<Id*>(id));
    delete reinterpret_cast<Id*>(id);
}

bool is_wildcard(const rdma_addr& address) {
    if (address.src_addr.sa_family == AF_INET) return address.src_sin.sin_addr.s_addr == INADDR_ANY;
    return IN6_IS_ADDR_UNSPECIFIED(&address.src_sin6.sin6_addr);
}

/// The host reaches a wildcard listener at the loopback address.
void settle_addresses(rdma_addr& address) {
    if (is_wildcard(address) && address.src_addr.sa_family == AF_INET) {
        address.src_sin.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    } else if (is_wildcard(address)) {
        address.src_sin6.sin6_addr = in6addr_loopback;
    }
    address.dst_storage = address.src_storage;
}

int with_errno(int code) {
    return code ? (errno = code, -1) : 0;
}

int move_to(rdma_cm_id* id, ibv_qp_state state, const rdma_conn_param& depths = {}) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    rdma_init_qp_attr(id, &attributes, &mask);
    attributes.max_rd_atomic = depths.initiator_depth;
    attributes.max_dest_rd_atomic = depths.responder_resources;
    return ibv_modify_qp(id->qp, &attributes, mask);
}

}  // namespace

rdma_cm_id* request_connection(rdma_cm_id* listener, const PrivateData& data) {
    Id* const id = all_ids().emplace_back(new Id{.cm = *listener, .requested = true, .private_data = data});
    id->cm.verbs = current_context;
    id->cm.port_num = 1;
    settle_addresses(id->cm.route.addr);
    auto* event =
        new rdma_cm_event{.id = &id->cm, .listen_id = listener, .event = RDMA_CM_EVENT_CONNECT_REQUEST};
    event->param.conn = {.private_data = &id->private_data,
                         .private_data_len = sizeof id->private_data,
                         .initiator_depth = limits::read_depth,
                         .retry_count = 7,
                         .rnr_retry_count = 7};
    enqueue(listener->channel, event);
    return &id->cm;
}

void raise_event(rdma_cm_id* id, rdma_cm_event_type type) {
    enqueue(id->channel, new rdma_cm_event{.id = id, .event = type});
}

unsigned open_connection_ids() {
    return std::ranges::count(all_ids(), true, &Id::requested);
}

size_t ids_on_card() {
    return std::ranges::count_if(all_ids(), [](const Id* id) { return id->cm.verbs != nullptr; });
}

rdma_cm_id* first_listener() {
    const auto found = std::ranges::find(all_ids(), true, &Id::listening);
    return found == all_ids().end() || context_is_stale ? nullptr : &(*found)->cm;
}

void announce_removal() {
    context_is_stale = true;
    for (Id* id : all_ids()) {
        if (id->cm.verbs) raise_event(&id->cm, RDMA_CM_EVENT_DEVICE_REMOVAL);
    }
}

}  // namespace bench::soft_connectx

using namespace bench;
using namespace bench::soft_connectx;

extern "C" {

ibv_context** rdma_get_devices(int* count) {
    auto** const list = new ibv_context* [2] { device(), nullptr };
    if (count) *count = list[0] ? 1 : 0;
    return list;
}

void rdma_free_devices(ibv_context** list) {
    delete[] list;
}

rdma_event_channel* rdma_create_event_channel() {
    device();  // librdmacm starts libibverbs here, which reads its environment only once
    return &(new Channel{.cm = {eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC)}})->cm;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
    close(channel->fd);
    delete &channel_of(channel);
}

int rdma_get_cm_event(rdma_event_channel* cm, rdma_cm_event** event) {
    Channel& channel = channel_of(cm);
    for (eventfd_t one; !eventfd_read(cm->fd, &one);) {
        const std::lock_guard guard(channel.lock);
        if (channel.events.empty()) continue;  // it was withdrawn
        *event = channel.events.front();
        channel.events.pop_front();
        return 0;
    }
    return -1;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
    delete event;
    return 0;
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space) {
    const std::lock_guard guard(card().lock);
    all_ids().push_back(
        new Id{.cm = {.channel = channel, .context = context, .ps = space, .qp_type = IBV_QPT_RC}});
    *id = &all_ids().back()->cm;
    return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
    const std::lock_guard guard(card().lock);
    destroy(id);
    return 0;
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
    const std::lock_guard guard(card().lock);
    for (rdma_cm_event* event : withdraw_events(id)) enqueue(channel, event);
    id->channel = channel;
    return 0;
}

int rdma_set_option(rdma_cm_id*, int, int, void*, size_t) {
    return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
    const size_t bytes = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(&id->route.addr.src_storage, address, bytes);
    if (is_wildcard(id->route.addr)) return 0;
    ibv_context* const context = device();
    const std::lock_guard guard(card().lock);
    if (!context || context_is_stale) return with_errno(ENODEV);
    id->verbs = context;
    id->port_num = 1;
    return 0;
}

int rdma_listen(rdma_cm_id* id, int) {
    static std::once_flag first;
    std::call_once(first, start_stepping);
    const std::lock_guard guard(card().lock);
    reinterpret_cast<Id*>(id)->listening = true;
    return 0;
}

/// The masks are the kernel's (drivers/infiniband/core/cm.c).
int rdma_init_qp_attr(rdma_cm_id*, ibv_qp_attr* attributes, int* mask) {
    *attributes = {.qp_state = attributes->qp_state,
                   .path_mtu = IBV_MTU_4096,
                   .dest_qp_num = 0x77,
                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                   .ah_attr = {.grh = {.hop_limit = 64}, .is_global = 1, .port_num = 1},
                   .max_rd_atomic = limits::read_depth,
                   .port_num = 1,
                   .timeout = 18,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
    *mask = IBV_QP_STATE;
    if (attributes->qp_state == IBV_QPS_INIT) {
        *mask |= IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    } else if (attributes->qp_state == IBV_QPS_RTR) {
        *mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                 IBV_QP_MIN_RNR_TIMER;
    } else if (attributes->qp_state == IBV_QPS_RTS) {
        *mask |=
            IBV_QP_SQ_PSN | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT;
    }
    return 0;
}

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* attributes) {
    id->qp = ibv_create_qp_ex(id->verbs, attributes);
    if (!id->qp) return -1;
    id->pd = attributes->pd;
    ibv_ece offer = host_enhancements;
    ibv_set_ece(id->qp, &offer);
    return with_errno(move_to(id, IBV_QPS_INIT));
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* domain, ibv_qp_init_attr* attributes) {
    ibv_qp_init_attr_ex extended{.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = domain};
    std::memcpy(&extended, attributes, offsetof(ibv_qp_init_attr_ex, comp_mask));
    const int result = rdma_create_qp_ex(id, &extended);
    attributes->cap = extended.cap;
    return result;
}

void rdma_destroy_qp(rdma_cm_id* id) {
    ibv_destroy_qp(std::exchange(id->qp, nullptr));
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* offer) {
    *offer = host_enhancements;
    return with_errno(id->qp ? EINVAL : 0);
}

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* answer) {
    if (answer->options != host_enhancements.options)
        fail("the ECE answer is not the card's", answer->options);
    return with_errno(id->qp ? EINVAL : 0);
}

int rdma_notify(rdma_cm_id*, ibv_event_type) {
    return 0;
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        if (const int code = id->qp ? move_to(id, state, *parameters) : 0) return with_errno(code);
    }
    const std::lock_guard guard(card().lock);
    if (!host().wants(id)) return with_errno(EINVAL);
    QueuePair* const pair = card().find_queue_pair(id->qp ? id->qp->qp_num : parameters->qp_num);
    if (!pair) fail("an unknown queue pair was accepted", parameters->qp_num);
    host().accepted(id, *pair);
    return 0;
}

int rdma_reject(rdma_cm_id* id, const void* data, uint8_t bytes) {
    const std::lock_guard guard(card().lock);
    if (host().wants(id)) host().rejected(id, bytes >= 4 ? get<uint16_t>(data, 2) : 0);
    return 0;
}

int rdma_disconnect(rdma_cm_id* id) {
    if (const int code = id->qp ? move_to(id, IBV_QPS_ERR) : 0) return with_errno(code);
    const std::lock_guard guard(card().lock);
    host().lost(id);
    return 0;
}
}
