// The entry points of libibverbs and libmlx5.
#include <infiniband/mlx5dv.h>
#include <sys/eventfd.h>

#include "tests/bench/null_nic/model.hpp"

#undef ibv_reg_mr
#undef ibv_query_port

namespace bench::null_nic {
extern "C" {

int ibv_fork_init() {
    return 0;
}

ibv_device** ibv_get_device_list(int* count) {
    static ibv_device* list[] = {device()->device, nullptr};
    if (count) *count = 1;
    return list;
}

void ibv_free_device_list(ibv_device**) {}

ibv_context* ibv_open_device(ibv_device*) {
    return device();
}

int ibv_close_device(ibv_context*) {
    return 0;
}

__be64 ibv_get_device_guid(ibv_device*) {
    return 1;
}

int ibv_get_device_index(ibv_device*) {
    return 0;
}

int ibv_query_device(ibv_context*, ibv_device_attr* out) {
    *out = {.max_mr_size = ~0ULL,
            .vendor_id = 0x02c9,
            .max_qp = 1 << 17,
            .max_qp_wr = 32768,
            .device_cap_flags = IBV_DEVICE_MEM_MGT_EXTENSIONS,
            .max_sge = 30,
            .max_sge_rd = 30,
            .max_cq = 1 << 24,
            .max_cqe = (1 << 22) - 1,
            .max_mr = 1 << 24,
            .max_pd = 1 << 23,
            .max_qp_rd_atom = 16,
            .max_qp_init_rd_atom = 16,
            .max_srq = 1 << 23,
            .max_srq_wr = 32767,
            .max_srq_sge = 31,
            .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(ibv_context*, uint8_t, _compat_ibv_port_attr* compat) {
    auto* out = reinterpret_cast<ibv_port_attr*>(compat);
    out->state = IBV_PORT_ACTIVE, out->max_mtu = out->active_mtu = IBV_MTU_4096;
    out->max_msg_sz = 1 << 30, out->link_layer = IBV_LINK_LAYER_ETHERNET;
    return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event*) {
    eventfd_t never;
    eventfd_read(context->async_fd, &never);
    return -1;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    return new ibv_pd{.context = context};
}

int ibv_dealloc_pd(ibv_pd*) {
    return 0;
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* at, size_t bytes, int) {
    return new ibv_mr{pd->context, pd, at, bytes, 0, 1, 1};
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* at, size_t bytes, uint64_t, unsigned) {
    return ibv_reg_mr(pd, at, bytes, 0);
}

int ibv_dereg_mr(ibv_mr*) {
    return 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    return &(new Channel{.verbs = {context, eventfd(0, EFD_SEMAPHORE)}})->verbs;
}

int ibv_destroy_comp_channel(ibv_comp_channel*) {
    return 0;
}

int ibv_get_cq_event(ibv_comp_channel* verbs, ibv_cq** cq, void** context) {
    auto* channel = reinterpret_cast<Channel*>(verbs);
    if (eventfd_t one; eventfd_read(verbs->fd, &one)) return -1;
    const std::lock_guard guard(channel->lock);
    *cq = channel->events.front(), *context = (*cq)->cq_context;
    channel->events.pop_front();
    return 0;
}

void ibv_ack_cq_events(ibv_cq*, unsigned) {}

int ibv_resize_cq(ibv_cq* cq, int entries) {
    return cq_of(cq)->completions.reserve(cq->cqe = entries), 0;
}

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* user, ibv_comp_channel* channel, int) {
    auto* cq = new Cq{.verbs = {.context = context, .channel = channel, .cq_context = user}};
    ibv_resize_cq(&cq->verbs, entries);
    return &cq->verbs;
}

int ibv_destroy_cq(ibv_cq*) {
    return 0;
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
    auto* srq = new Srq{.verbs = {.context = pd->context, .srq_context = attributes->srq_context, .pd = pd}};
    srq->receives.reserve(attributes->attr.max_wr);
    return &srq->verbs;
}

int ibv_modify_srq(ibv_srq*, ibv_srq_attr*, int) {
    return 0;
}

int ibv_destroy_srq(ibv_srq*) {
    return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
    return create_qp({.qp_context = attributes->qp_context,
                      .send_cq = attributes->send_cq,
                      .recv_cq = attributes->recv_cq,
                      .srq = attributes->srq,
                      .cap = attributes->cap,
                      .sq_sig_all = attributes->sq_sig_all,
                      .pd = pd});
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
    return &qp_of(qp)->verbs;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
    if (mask & IBV_QP_STATE) qp->state = attributes->qp_state;
    return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int, ibv_qp_init_attr* initial) {
    *attributes = {.qp_state = qp->state, .cap = qp_of(qp)->cap}, *initial = {.cap = qp_of(qp)->cap};
    return 0;
}

int ibv_set_ece(ibv_qp*, ibv_ece*) {
    return errno = EOPNOTSUPP;
}

int ibv_query_ece(ibv_qp*, ibv_ece*) {
    return errno = EOPNOTSUPP;
}

int ibv_destroy_qp(ibv_qp*) {
    return 0;
}

bool mlx5dv_is_supported(ibv_device*) {
    return true;
}

int mlx5dv_query_device(ibv_context*, mlx5dv_context* out) {
    return *out = {}, 0;
}

ibv_qp* mlx5dv_create_qp(ibv_context*, ibv_qp_init_attr_ex* attributes, mlx5dv_qp_init_attr*) {
    return create_qp(*attributes);
}

}  // extern "C"
}  // namespace bench::null_nic
