// libmlx5: mlx5dv_init_obj, and the card's side of the rings that it hands over.
//
// This only translates between rings and the fabric's queues, so that the seeded faults reach a program that
// writes rings. It goes by the doorbell records. The soft ConnectX checks the send doorbells.

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

constexpr uint32_t completion_index_mask = 0xffffff;
constexpr size_t segment_bytes = sizeof(mlx5_wqe_data_seg);

uint32_t read_record(uint32_t& record) {
    return be32toh(std::atomic_ref(record).load());
}

template <class T>
T read_at(const Ring& ring, size_t offset) {
    T value;
    std::memcpy(&value, reinterpret_cast<const std::byte*>(ring.blocks.data()) + offset, sizeof value);
    return value;
}

SgeList read_scatter_list(const Ring& ring, size_t offset, size_t most) {
    SgeList list;
    for (; most; --most, offset += segment_bytes) {
        const auto segment = read_at<mlx5_wqe_data_seg>(ring, offset);
        if (be32toh(segment.lkey) == MLX5_INVALID_LKEY) break;
        if (!segment.byte_count) violation("a segment of length 0 means 2 GiB");
        list.push_back({be64toh(segment.addr), be32toh(segment.byte_count), be32toh(segment.lkey)});
    }
    return list;
}

void take_consumed(Cq& cq) {
    const size_t left = (cq.ring.count - read_record(cq.ring.records[0])) & completion_index_mask;
    if (left > cq.completions.size()) violation("the consumer index is ahead of the card, or went back");
    while (cq.completions.size() > left) take_oldest(cq);
}

/// Returns how many entries are new. The completions that made room for them were consumed before that.
uint16_t newly_posted(Ring& ring) {
    const uint16_t count = read_record(ring.records[0]) - ring.count;
    if (count) std::ranges::for_each(network().ring_cqs, [](Cq* cq) { take_consumed(*cq); });
    return count;
}

Send read_send(const Qp& qp, uint16_t counter) {
    const Ring& ring = qp.send_ring;
    const size_t start = counter % ring.blocks.size() * MLX5_SEND_WQE_BB;
    const auto control = read_at<mlx5_wqe_ctrl_seg>(ring, start);
    const uint32_t first = be32toh(control.opmod_idx_opcode);
    const uint32_t second = be32toh(control.qpn_ds);
    const size_t size = (second & 0xff) * segment_bytes;
    if (first >> 8 != counter || second >> 8 != qp.qp_base.qp_num || size > MLX5_SEND_WQE_BB)
        violation("a send entry begins {:#x} {:#x}", first, second);

    Send send{.id = counter,
              .flags = control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE ? unsigned{IBV_SEND_SIGNALED} : 0};
    size_t used = sizeof control;
    if (const uint8_t opcode = first; opcode == MLX5_OPCODE_RDMA_READ || opcode == MLX5_OPCODE_RDMA_WRITE) {
        const auto remote = read_at<mlx5_wqe_raddr_seg>(ring, start + used);
        send.opcode = opcode == MLX5_OPCODE_RDMA_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
        send.remote_address = be64toh(remote.raddr);
        send.remote_key = be32toh(remote.rkey);
        used += sizeof remote;
    } else if (opcode == MLX5_OPCODE_SEND_INVAL) {
        send.opcode = IBV_WR_SEND_WITH_INV;
        send.remote_key = be32toh(control.imm);
    } else if (opcode != MLX5_OPCODE_SEND) {
        violation("opcode {} is not simulated", opcode);
    }
    if (used == size) return send;
    if (const uint32_t length = be32toh(read_at<uint32_t>(ring, start + used)); length & MLX5_INLINE_SEG) {
        const auto* const data = reinterpret_cast<const std::byte*>(ring.blocks.data()) + start + used + 4;
        send.flags |= IBV_SEND_INLINE;
        send.inline_data.assign(data, data + (length & ~MLX5_INLINE_SEG));
    } else {
        send.sges = read_scatter_list(ring, start + used, (size - used) / segment_bytes);
    }
    return send;
}

/// Both of a queue pair's records are in its receive ring, as they have to be neighbours.
void read_rings_of(Qp& qp) {
    Ring& receives = qp.receives.ring;
    qp.send_ring.records[0] = std::atomic_ref(receives.records[MLX5_SND_DBR]).load();
    for (uint16_t left = newly_posted(receives); left; --left) {
        const size_t slot = receives.count++ % (2 * receives.blocks.size());
        accept_own_receive(qp, {slot, read_scatter_list(receives, slot * 2 * segment_bytes, 2)});
    }
    const uint16_t sends = newly_posted(qp.send_ring);
    qp.nic->counters.doorbells += sends != 0;
    for (uint16_t left = sends; left; --left) accept_send(qp, read_send(qp, qp.send_ring.count++));
}

void read_ring_of(Srq& srq) {
    Ring& ring = srq.receives.ring;
    for (uint16_t left = newly_posted(ring); left; --left, ++ring.count) {
        const size_t start = ring.next * sizeof(mlx5_cqe64);
        accept_receive(srq.receives, srq.pd, {ring.next, read_scatter_list(ring, start + segment_bytes, 3)});
        ring.next = be16toh(read_at<mlx5_wqe_srq_next_seg>(ring, start).next_wqe_index);
    }
}

/// Unlike ibv_req_notify_cq(), this raises an event for what the consumer has not seen yet.
bool read_arming(Cq& cq) {
    std::atomic_ref doorbell(cq.doorbell_page[MLX5_CQ_DOORBELL / sizeof(uint64_t)]);
    if (!doorbell.load()) return false;
    const uint32_t request = be64toh(doorbell.exchange(0)) >> 32;
    if ((request >> 28 & 3) != (cq.events & 3)) return false;
    cq.armed = true;
    if (((request ^ cq.ring.count) & completion_index_mask) == 0) return false;
    raise_completion_event(cq);
    return true;
}

uint8_t syndrome_of(ibv_wc_status status) {
    switch (status) {
    case IBV_WC_LOC_LEN_ERR: return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    case IBV_WC_LOC_PROT_ERR: return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    case IBV_WC_WR_FLUSH_ERR: return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    case IBV_WC_REM_INV_REQ_ERR: return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    case IBV_WC_REM_ACCESS_ERR: return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    case IBV_WC_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    case IBV_WC_RNR_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    default: return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
    }
}

void hand_over(Cq& cq, mlx5dv_cq& out) {
    const uint32_t entries = std::bit_ceil(static_cast<uint32_t>(cq.cqe) + 1);
    mlx5_cqe64 unwritten{};
    unwritten.op_own = MLX5_CQE_INVALID << 4;
    cq.ring.blocks.assign(entries, unwritten);
    out = {cq.ring.blocks.data(), cq.ring.records.data(),  entries,
           sizeof unwritten,      cq.doorbell_page.data(), 1};
    network().ring_cqs.push_back(&cq);
}

void hand_over(Srq& srq, mlx5dv_srq& out) {
    Ring& ring = srq.receives.ring;
    const uint32_t entries = std::bit_ceil(srq.receives.capacity + 1);
    ring.blocks.resize(entries);
    for (uint32_t index = 0; index + 1 < entries; ++index) {
        const mlx5_wqe_srq_next_seg link{.next_wqe_index = htobe16(index + 1)};
        std::memcpy(&ring.blocks[index], &link, sizeof link);
    }
    out = {ring.blocks.data(), ring.records.data(), sizeof(mlx5_cqe64), 0, entries - 1};
    network().ring_srqs.push_back(&srq);
}

void hand_over(Qp& qp, mlx5dv_qp& out) {
    Td* const domain = static_cast<Pd*>(qp.qp_base.pd)->thread_domain;
    if (!domain) return void(violation("other threads may write its doorbell register"));
    const uint32_t sends = std::bit_ceil(qp.attributes.cap.max_send_wr);
    const uint32_t receives = std::bit_ceil(std::max(qp.receives.capacity, 2U));
    qp.send_ring.blocks.resize(sends);
    qp.receives.ring.blocks.resize(receives / 2);
    out = {.dbrec = qp.receives.ring.records.data(),
           .sq = {qp.send_ring.blocks.data(), sends, MLX5_SEND_WQE_BB},
           .rq = {qp.receives.ring.blocks.data(), qp.qp_base.srq ? 0 : receives, 2 * segment_bytes},
           .bf = {domain->doorbell_register.data(), sizeof domain->doorbell_register / 2}};
    network().ring_qps.push_back(&qp);
}

}  // namespace

bool read_rings() {
    const auto gone = [](const Object* object) { return !object->alive || object->nic->removed; };
    Network& all = network();
    std::erase_if(all.ring_cqs, gone);
    std::erase_if(all.ring_srqs, gone);
    std::erase_if(all.ring_qps, gone);
    for (Srq* srq : all.ring_srqs) read_ring_of(*srq);
    for (Qp* qp : all.ring_qps) read_rings_of(*qp);
    bool raised = false;
    for (Cq* cq : all.ring_cqs) {
        take_consumed(*cq);
        raised |= read_arming(*cq);
    }
    return raised;
}

void write_to_ring(Cq& cq, const Completion& completion) {
    const ibv_wc& work = completion.entry;
    const uint32_t index = cq.ring.count++;
    mlx5_cqe64& entry = cq.ring.blocks[index % cq.ring.blocks.size()];
    entry.byte_cnt = htobe32(work.byte_len);
    entry.sop_drop_qpn = htobe32(work.qp_num | (completion.is_receive ? 0 : MLX5_OPCODE_SEND << 24));
    entry.wqe_counter = htobe16(work.wr_id);

    uint8_t opcode = completion.is_receive ? MLX5_CQE_RESP_SEND : MLX5_CQE_REQ;
    if (work.wc_flags & IBV_WC_WITH_INV) opcode = MLX5_CQE_RESP_SEND_INV;
    if (work.status != IBV_WC_SUCCESS) {
        opcode = completion.is_receive ? MLX5_CQE_RESP_ERR : MLX5_CQE_REQ_ERR;
        reinterpret_cast<uint8_t*>(&entry)[offsetof(mlx5_err_cqe, syndrome)] = syndrome_of(work.status);
    }
    std::atomic_ref(entry.op_own).store(opcode << 4 | ((index & cq.ring.blocks.size()) != 0));
}

extern "C" int mlx5dv_init_obj(mlx5dv_obj* object, uint64_t type) {
    const Call call("mlx5dv_init_obj");
    if (type & MLX5DV_OBJ_CQ) hand_over(cq_of(object->cq.in), *object->cq.out);
    if (type & MLX5DV_OBJ_SRQ) hand_over(*static_cast<Srq*>(object->srq.in), *object->srq.out);
    if (type & MLX5DV_OBJ_QP) hand_over(qp_of(object->qp.in), *object->qp.out);
    return 0;
}

}  // namespace nvmeofd::sim
