// libibverbs: ibv_post_send, the ibv_wr_* builders, and receives.

#include <algorithm>
#include <cstring>

#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

/// Memory that the NIC is to fill is the NIC's from the moment of posting. Spoiling its start makes
/// a program that still reads it go wrong every time.
int take_for_writing(const ibv_pd* pd, const SgeList& sges, unsigned access) {
    constexpr uint32_t spoiled_bytes = 128;
    for (const ibv_sge& sge : sges) {
        std::byte* memory = translate(pd, sge.lkey, sge.addr, sge.length, access);
        if (!memory)
            return violation("local key {:#x} does not allow writing {} bytes there", sge.lkey, sge.length);
        std::memset(memory, 0xdb, std::min(sge.length, spoiled_bytes));
    }
    return 0;
}

int check_read(const Qp& qp, const Send& send) {
    const Profile& profile = qp.nic->profile;
    if (send.flags & IBV_SEND_INLINE) return violation("a READ cannot be inline");
    if (send.sges.size() > profile.max_sge_rd) return violation("a READ with {} SGEs", send.sges.size());
    if (qp.state() == IBV_QPS_RTS && qp.attributes.max_rd_atomic == 0)
        return violation("the READ depth is 0");
    return take_for_writing(qp.qp_base.pd, send.sges,
                            IBV_ACCESS_LOCAL_WRITE | (profile.is_iwarp ? IBV_ACCESS_REMOTE_WRITE : 0));
}

/// `batched` counts the requests that are built and not yet in the queue.
int check_send(const Qp& qp, const Send& send, size_t batched) {
    const ibv_qp_cap& cap = qp.attributes.cap;
    if (qp.state() != IBV_QPS_RTS && qp.state() != IBV_QPS_ERR)
        return violation("the queue pair is not in RTS");
    if (qp.send_slots_used + batched >= cap.max_send_wr) {
        return violation("a send queue of {} overflowed; {} slots await a signalled request", cap.max_send_wr,
                         qp.unsignalled);
    }
    if (send.opcode == IBV_WR_SEND_WITH_INV && !qp.nic->profile.posts_invalidation) return EINVAL;
    if (send.sges.size() > cap.max_send_sge) return violation("{} SGEs", send.sges.size());
    if (send.inline_data.size() > cap.max_inline_data)
        return violation("{} bytes inline", send.inline_data.size());
    if (const int code = qp.send_ring ? 0 : failure(Fault::post_send, qp.nic)) return code;
    if (send.opcode == IBV_WR_RDMA_READ) return check_read(qp, send);
    for (const ibv_sge& sge : send.sges) {
        if (translate(qp.qp_base.pd, sge.lkey, sge.addr, sge.length, 0)) continue;
        return violation("local key {:#x} does not cover {} bytes there", sge.lkey, sge.length);
    }
    return 0;
}

void enqueue(Qp& qp, Send send) {
    Counters& counters = qp.nic->counters;
    if (send.opcode == IBV_WR_RDMA_READ) {
        ++counters.reads;
        const bool beyond_depth = qp.reads_posted++ >= qp.attributes.max_rd_atomic;
        counters.reads_beyond_depth += beyond_depth && qp.state() == IBV_QPS_RTS;
    } else {
        ++(send.opcode == IBV_WR_RDMA_WRITE ? counters.writes : counters.sends);
        counters.invalidations += send.opcode == IBV_WR_SEND_WITH_INV;
    }
    ++qp.send_slots_used;
    qp.sends.push_back(std::move(send));
    mark_busy(qp);
}

void append_inline(Send& send, const void* data, size_t length) {
    const auto* first = static_cast<const std::byte*>(data);
    send.flags |= IBV_SEND_INLINE;
    send.inline_data.insert(send.inline_data.end(), first, first + length);
}

int post_one_send(Qp& qp, const ibv_send_wr& request) {
    Send send{.id = request.wr_id, .opcode = request.opcode, .flags = request.send_flags};
    switch (request.opcode) {
    case IBV_WR_SEND: break;
    case IBV_WR_SEND_WITH_INV: send.remote_key = request.invalidate_rkey; break;
    case IBV_WR_RDMA_READ:
    case IBV_WR_RDMA_WRITE:
        send.remote_address = request.wr.rdma.remote_addr;
        send.remote_key = request.wr.rdma.rkey;
        break;
    default: return violation("opcode {} is not simulated", static_cast<int>(request.opcode));
    }
    for (const ibv_sge& sge : std::span(request.sg_list, request.num_sge)) {
        if (send.flags & IBV_SEND_INLINE) {
            append_inline(send, reinterpret_cast<const void*>(sge.addr), sge.length);
        } else {
            send.sges.push_back(sge);
        }
    }
    return accept_send(qp, std::move(send));
}

/// Requests before the first bad one stay posted.
template <class Request, class Post>
int post_chain(Request* request, Request** bad, Post post) {
    for (; request; request = request->next) {
        if (const int code = post(*request)) {
            *bad = request;
            return code;
        }
    }
    return 0;
}

int post_send(ibv_qp* verbs, ibv_send_wr* first, ibv_send_wr** bad) {
    const Call call("ibv_post_send");
    Qp& qp = qp_of(verbs);
    const bool alive = call.on(qp);
    ++qp.nic->counters.doorbells;
    return post_chain(first, bad, [&](const ibv_send_wr& request) {
        if (qp.batch) return violation("would deadlock on the lock that ibv_wr_start holds");
        return alive ? post_one_send(qp, request) : EINVAL;
    });
}

Receive receive_of(const ibv_recv_wr& request) {
    return {request.wr_id, SgeList(request.sg_list, request.sg_list + request.num_sge)};
}

int post_receive(ibv_qp* verbs, ibv_recv_wr* first, ibv_recv_wr** bad) {
    const Call call("ibv_post_recv");
    Qp& qp = qp_of(verbs);
    const bool alive = call.on(qp);
    return post_chain(first, bad, [&](const ibv_recv_wr& request) {
        return alive ? accept_own_receive(qp, receive_of(request)) : EINVAL;
    });
}

int post_shared_receive(ibv_srq* verbs, ibv_recv_wr* first, ibv_recv_wr** bad) {
    const Call call("ibv_post_srq_recv");
    Srq& srq = *static_cast<Srq*>(verbs);
    const bool alive = call.on(srq);
    if (srq.purged_unlocked) violation("it races with the destroying of a queue pair");
    return post_chain(first, bad, [&](const ibv_recv_wr& request) {
        return alive ? accept_receive(srq.receives, srq.pd, receive_of(request)) : EINVAL;
    });
}

Batch* open_batch(Qp& qp) {
    if (!is_alive(qp)) return nullptr;
    if (!qp.batch) violation("there was no ibv_wr_start");
    return qp.batch ? &*qp.batch : nullptr;
}

void start_batch(ibv_qp_ex* verbs) {
    const Call call("ibv_wr_start");
    Qp& qp = qp_of(verbs);
    if (!call.on(qp)) return;
    if (qp.batch) violation("would deadlock: a batch is open already");
    qp.batch = Batch{};
}

void build(ibv_qp_ex* verbs, ibv_wr_opcode opcode, uint64_t needed_flag, uint32_t key, uint64_t address) {
    const Call call("ibv_wr_*");
    Qp& qp = qp_of(verbs);
    Batch* batch = open_batch(qp);
    if (!batch) return;
    if (!(qp.builders.value_or(0) & needed_flag))
        batch->error = violation("send_ops_flags lacks this operation");
    if (std::exchange(batch->awaits_data, true)) batch->error = violation("the last request got no data");
    batch->sends.push_back({.id = qp.wr_id,
                            .opcode = opcode,
                            .flags = qp.wr_flags,
                            .remote_address = address,
                            .remote_key = key});
}

template <class Set>
void set_data(ibv_qp_ex* verbs, bool is_inline, size_t pieces, Set set) {
    const Call call("ibv_wr_set_*");
    Qp& qp = qp_of(verbs);
    Batch* batch = open_batch(qp);
    if (!batch) return;
    if (!std::exchange(batch->awaits_data, false)) batch->error = violation("no request awaits data");
    if (batch->error) return;
    Send& send = batch->sends.back();
    const bool flag_agrees = is_inline == static_cast<bool>(send.flags & IBV_SEND_INLINE);
    if (!qp.nic->profile.builder_lists_work && (pieces > 1 || !flag_agrees)) {
        violation("rxe sends the wrong bytes for a list, or when IBV_SEND_INLINE does not match the setter");
    }
    set(send);
    batch->error = check_send(qp, send, batch->sends.size() - 1);
}

void set_sges(ibv_qp_ex* qp, size_t count, const ibv_sge* list) {
    set_data(qp, false, count, [&](Send& send) {
        send.flags &= ~IBV_SEND_INLINE;
        std::copy_if(list, list + count, std::back_inserter(send.sges),
                     [](const ibv_sge& sge) { return sge.length; });
    });
}

void set_inline_list(ibv_qp_ex* qp, size_t count, const ibv_data_buf* list) {
    // Even a list of one is broken on rxe.
    set_data(qp, true, SIZE_MAX, [&](Send& send) {
        for (const ibv_data_buf& piece : std::span(list, count))
            append_inline(send, piece.addr, piece.length);
    });
}

/// All of the batch is posted, or none of it.
int complete_batch(ibv_qp_ex* verbs) {
    const Call call("ibv_wr_complete");
    Qp& qp = qp_of(verbs);
    if (!call.on(qp) || !open_batch(qp)) return EINVAL;
    Batch batch = *std::exchange(qp.batch, std::nullopt);
    if (batch.awaits_data) return violation("the last request got no data");
    if (batch.error) return batch.error;
    ++qp.nic->counters.doorbells;
    for (Send& send : batch.sends) enqueue(qp, std::move(send));
    return 0;
}

void abort_batch(ibv_qp_ex* verbs) {
    const Call call("ibv_wr_abort");
    Qp& qp = qp_of(verbs);
    if (call.on(qp) && open_batch(qp)) qp.batch.reset();
}

}  // namespace

int accept_send(Qp& qp, Send send) {
    if (const int code = check_send(qp, send, 0)) return code;
    enqueue(qp, std::move(send));
    return 0;
}

int accept_receive(ReceiveQueue& queue, ibv_pd* pd, Receive receive) {
    if (queue.slots_used == queue.capacity)
        return violation("a receive queue of {} overflowed", queue.capacity);
    if (receive.sges.size() > queue.max_sge) return violation("{} SGEs", receive.sges.size());
    if (const int code = queue.ring ? 0 : failure(Fault::post_receive, static_cast<Pd*>(pd)->nic))
        return code;
    if (const int code = take_for_writing(pd, receive.sges, IBV_ACCESS_LOCAL_WRITE)) return code;
    queue.posted.push_back(std::move(receive));
    ++queue.slots_used;
    return 0;
}

int accept_own_receive(Qp& qp, Receive receive) {
    if (qp.qp_base.srq) return violation("the queue pair has a shared receive queue");
    if (qp.state() == IBV_QPS_RESET) return violation("the queue pair is in RESET");
    if (const int code = accept_receive(qp.receives, qp.qp_base.pd, std::move(receive))) return code;
    if (qp.state() == IBV_QPS_ERR && qp.nic->profile.flushes_late_receives) enter_error(qp);
    return 0;
}

void install_posting(ibv_context_ops& operations) {
    operations.post_send = post_send;
    operations.post_recv = post_receive;
    operations.post_srq_recv = post_shared_receive;
}

void install_builders(ibv_qp_ex& qp) {
    qp.wr_start = start_batch;
    qp.wr_complete = complete_batch;
    qp.wr_abort = abort_batch;
    qp.wr_send = [](ibv_qp_ex* q) { build(q, IBV_WR_SEND, IBV_QP_EX_WITH_SEND, 0, 0); };
    qp.wr_send_inv = [](ibv_qp_ex* q, uint32_t key) {
        build(q, IBV_WR_SEND_WITH_INV, IBV_QP_EX_WITH_SEND_WITH_INV, key, 0);
    };
    qp.wr_rdma_read = [](ibv_qp_ex* q, uint32_t key, uint64_t address) {
        build(q, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ, key, address);
    };
    qp.wr_rdma_write = [](ibv_qp_ex* q, uint32_t key, uint64_t address) {
        build(q, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE, key, address);
    };
    qp.wr_set_sge = [](ibv_qp_ex* q, uint32_t key, uint64_t address, uint32_t length) {
        const ibv_sge sge{address, length, key};
        set_sges(q, 1, &sge);
    };
    qp.wr_set_sge_list = set_sges;
    qp.wr_set_inline_data = [](ibv_qp_ex* q, void* data, size_t length) {
        set_data(q, true, 1, [&](Send& send) { append_inline(send, data, length); });
    };
    qp.wr_set_inline_data_list = set_inline_list;
}

}  // namespace nvmeofd::sim
