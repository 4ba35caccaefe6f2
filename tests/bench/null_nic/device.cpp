#include <sys/eventfd.h>

#include <algorithm>

#include "tests/bench/null_nic/model.hpp"

namespace bench::null_nic {
namespace {

constexpr uint32_t max_inline = 64;

void move_data(Qp& qp, const ibv_send_wr& request) {
    uint64_t address = request.wr.rdma.remote_addr;
    for (const ibv_sge& sge : std::span(request.sg_list, request.num_sge)) {
        if (!sge.length) continue;
        qp.host->transfer(request.wr.rdma.rkey, address, bytes_of(sge), request.opcode == IBV_WR_RDMA_READ);
        address += sge.length;
    }
}

void execute(Qp& qp, const ibv_send_wr& request) {
    if (++qp.send_slots_used > qp.cap.max_send_wr) fail("send queue overflow", qp.cap.max_send_wr);
    qp.requests.add(), ++qp.unsignalled;
    ibv_wc_opcode opcode = IBV_WC_SEND;
    if (request.opcode == IBV_WR_RDMA_READ || request.opcode == IBV_WR_RDMA_WRITE) {
        opcode = request.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
        move_data(qp, request);
    } else {
        const bool invalidates = request.opcode == IBV_WR_SEND_WITH_INV;
        take_response(qp, bytes_of(*request.sg_list),
                      invalidates ? std::optional(request.invalidate_rkey) : std::nullopt);
    }
    if (!qp.signal_all && !(request.send_flags & IBV_SEND_SIGNALED)) return;
    complete(qp.verbs.qp_base.send_cq, {request.wr_id, &qp, opcode, 0, qp.unsignalled});
    qp.unsignalled = 0;
}

int ring_doorbell(ibv_qp_ex* qp) {
    qp_of(qp)->doorbells.add();
    wake(cq_of(qp->qp_base.send_cq)), wake(cq_of(qp->qp_base.recv_cq));
    return 0;
}

// The entry points are flattened, as the count of the whole system includes them.
[[gnu::flatten]] int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr**) {
    for (; request; request = request->next) execute(*qp_of(qp), *request);
    return ring_doorbell(&qp_of(qp)->verbs);
}

int post_receives(Ring<Receive>& ring, const ibv_recv_wr* request) {
    for (; request; request = request->next) {
        Receive& receive = ring.push("receive queue overflow");
        receive.id = request->wr_id, receive.sge_count = request->num_sge,
        receive.sge[0] = request->sg_list[0];
        if (request->num_sge > 1) receive.sge[1] = request->sg_list[1];
    }
    return 0;
}

[[gnu::flatten]] int poll_cq(ibv_cq* verbs, int most, ibv_wc* out) {
    Cq& cq = *cq_of(verbs);
    const uint32_t qps = cq.qp_count.load(std::memory_order_acquire);
    if (cq.completions.empty()) {
        ++cq.next_qp;
        for (uint32_t i = 0; i < qps; ++i) deliver(*cq.qps[(cq.next_qp + i) % qps]);
    }
    int count = 0;
    for (; count < most && !cq.completions.empty(); ++count) {
        const Completion& done = cq.completions.pop();
        done.qp->send_slots_used -= done.frees_send_slots;
        out[count] = {.wr_id = done.id,
                      .opcode = done.opcode,
                      .byte_len = done.bytes,
                      .qp_num = done.qp->verbs.qp_base.qp_num};
    }
    return count;
}

int arm_cq(ibv_cq* verbs, int) {
    Cq& cq = *cq_of(verbs);
    cq.armed = true;
    const auto ready = [](const Qp* qp) { return can_deliver(*qp); };
    if (!cq.completions.empty() || std::any_of(cq.qps.begin(), cq.qps.begin() + cq.qp_count, ready))
        wake(&cq);
    return 0;
}

void begin_request(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t key = 0, uint64_t address = 0) {
    ibv_send_wr& request = qp_of(qp)->building;
    request.wr_id = qp->wr_id, request.send_flags = qp->wr_flags, request.opcode = opcode;
    request.wr.rdma = {address, key}, request.invalidate_rkey = key;
}

[[gnu::flatten]] void finish_request(ibv_qp_ex* qp, size_t count, const ibv_sge* list) {
    ibv_send_wr& request = qp_of(qp)->building;
    request.num_sge = int(count), request.sg_list = const_cast<ibv_sge*>(list);
    execute(*qp_of(qp), request);
}

[[gnu::flatten]] void finish_with_buffer(ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t bytes) {
    const ibv_sge sge{address, bytes, key};
    finish_request(qp, 1, &sge);
}

}  // namespace

void wake(Cq* cq) {
    if (!cq->armed.load(std::memory_order_relaxed) || !cq->armed.exchange(false)) return;
    if (auto* channel = reinterpret_cast<Channel*>(cq->verbs.channel)) {
        const std::lock_guard guard(channel->lock);
        channel->events.push_back(&cq->verbs);
        eventfd_write(channel->verbs.fd, 1);
    }
}

ibv_qp* create_qp(const ibv_qp_init_attr_ex& attributes) {
    if (attributes.cap.max_inline_data > max_inline) return errno = EINVAL, nullptr;
    auto* qp = new Qp{};
    const uint32_t index = qp_total++;
    qp->verbs.qp_base = {.context = device(),
                         .qp_context = attributes.qp_context,
                         .pd = attributes.pd,
                         .send_cq = attributes.send_cq,
                         .recv_cq = attributes.recv_cq,
                         .srq = attributes.srq,
                         .qp_num = first_qp_number + index,
                         .qp_type = IBV_QPT_RC};
    qp->cap = attributes.cap, qp->signal_all = attributes.sq_sig_all;
    qp->own_receives.reserve(qp->cap.max_recv_wr);
    qp->receives = attributes.srq ? &reinterpret_cast<Srq*>(attributes.srq)->receives : &qp->own_receives;
    ibv_qp_ex& ex = qp->verbs;
    ex.wr_start = ex.wr_abort = [](ibv_qp_ex*) {};
    ex.wr_complete = ring_doorbell;
    ex.wr_send = [](ibv_qp_ex* q) { begin_request(q, IBV_WR_SEND); };
    ex.wr_send_inv = [](ibv_qp_ex* q, uint32_t key) { begin_request(q, IBV_WR_SEND_WITH_INV, key); };
    ex.wr_rdma_read = [](ibv_qp_ex* q, uint32_t key, uint64_t at) {
        begin_request(q, IBV_WR_RDMA_READ, key, at);
    };
    ex.wr_rdma_write = [](ibv_qp_ex* q, uint32_t key, uint64_t at) {
        begin_request(q, IBV_WR_RDMA_WRITE, key, at);
    };
    ex.wr_set_sge = finish_with_buffer;
    ex.wr_set_sge_list = finish_request;
    ex.wr_set_inline_data = [](ibv_qp_ex* q, void* data, size_t bytes) {
        finish_with_buffer(q, 0, reinterpret_cast<uint64_t>(data), bytes);
    };
    all_qps.at(index) = qp;
    return &ex.qp_base;
}

ibv_context* device() {
    static ibv_device description{
        .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "null0"};
    static ibv_context* const context = [] {
        auto* extended = new verbs_context{};
        extended->sz = sizeof *extended;
        extended->create_qp_ex = [](ibv_context*, ibv_qp_init_attr_ex* a) { return create_qp(*a); };
        ibv_context& c = extended->context;
        c.device = &description, c.abi_compat = __VERBS_ABI_IS_EXTENDED;
        c.async_fd = eventfd(0, 0), c.num_comp_vectors = 1;
        c.ops.poll_cq = poll_cq, c.ops.req_notify_cq = arm_cq, c.ops.post_send = post_send;
        c.ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* r, ibv_recv_wr**) {
            return post_receives(qp_of(qp)->own_receives, r);
        };
        c.ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* r, ibv_recv_wr**) {
            return post_receives(reinterpret_cast<Srq*>(srq)->receives, r);
        };
        return &c;
    }();
    return context;
}

}  // namespace bench::null_nic
