// What a NIC does with posted requests.
//
// A request takes two steps: it reaches the peer, and later it completes. So a peer's answer can
// overtake the completion of the send that it answers. Memory is read and written in these steps,
// never at posting, and a READ takes its data in the second.

#include <algorithm>
#include <cstring>

#include "tests/sim/fabric/network.hpp"

namespace nvmeofd::sim {
namespace {

using Pieces = boost::container::small_vector<std::span<std::byte>, 2>;

/// How a request ended, or nothing while it has to wait.
using Verdict = std::optional<ibv_wc_status>;

constexpr uint8_t retry_for_ever = 7;

size_t total_bytes(const Pieces& pieces) {
    size_t total = 0;
    for (const auto& piece : pieces) total += piece.size();
    return total;
}

void copy_pieces(const Pieces& sources, const Pieces& destinations) {
    auto next = destinations.begin();
    std::span<std::byte> room;
    for (std::span<std::byte> source : sources) {
        while (!source.empty()) {
            while (room.empty()) room = *next++;
            const size_t length = std::min(source.size(), room.size());
            std::memcpy(room.data(), source.data(), length);
            source = source.subspan(length);
            room = room.subspan(length);
        }
    }
}

/// The keys were good at posting, so a failure means that the memory has been deregistered since.
std::optional<Pieces> local_pieces(const ibv_pd* pd, const SgeList& sges) {
    Pieces pieces;
    for (const ibv_sge& sge : sges) {
        std::byte* memory = translate(pd, sge.lkey, sge.addr, sge.length, 0);
        if (!memory) {
            violation("memory was deregistered while a posted request used it");
            return std::nullopt;
        }
        pieces.emplace_back(memory, sge.length);
    }
    return pieces;
}

std::optional<Pieces> local_pieces(const Qp& qp, Send& send) {
    if (send.flags & IBV_SEND_INLINE) return Pieces{{send.inline_data.data(), send.inline_data.size()}};
    return local_pieces(qp.qp_base.pd, send.sges);
}

Qp* peer_of(const Qp& qp) {
    return qp.connection ? qp.connection->ends.at(1 - qp.side).qp : nullptr;
}

bool is_held_up(const Qp& qp) {
    const Connection* connection = qp.connection;
    return !connection || (!connection->broken && (connection->paused || connection->black_holed));
}

/// Whether the peer's NIC answers at all.
Verdict reach_peer(const Qp& qp) {
    const Qp* peer = peer_of(qp);
    if (qp.connection->broken || !peer || !peer->alive || peer->nic->removed ||
        peer->state() == IBV_QPS_ERR || peer->was_reset) {
        return IBV_WC_RETRY_EXC_ERR;
    }
    return peer->state() < IBV_QPS_RTR ? Verdict() : IBV_WC_SUCCESS;
}

ibv_wc_status refuse(Qp& responder, ibv_event_type event, ibv_wc_status status) {
    raise_async(responder, event);
    enter_error(responder);
    return status;
}

ibv_wc_status transfer(Qp& qp, Send& send) {
    const std::optional<Pieces> local = local_pieces(qp, send);
    if (!local) return IBV_WC_LOC_PROT_ERR;
    const size_t length = total_bytes(*local);
    if (length == 0) return IBV_WC_SUCCESS;

    Qp& peer = *peer_of(qp);
    const bool reading = send.opcode == IBV_WR_RDMA_READ;
    const unsigned access = reading ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    std::byte* memory = translate(peer.qp_base.pd, send.remote_key, send.remote_address, length, access);
    if (!memory || !(peer.attributes.qp_access_flags & access)) {
        return refuse(peer, IBV_EVENT_QP_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR);
    }
    const Pieces remote{{memory, length}};
    copy_pieces(reading ? remote : *local, reading ? *local : remote);
    return IBV_WC_SUCCESS;
}

/// Data that overtakes the handshake's last message.
void note_arrival(Qp& receiver) {
    Id& id = *receiver.connection->ends.at(receiver.side).id;
    if (id.state != Id::State::accepted || receiver.nic->profile.is_iwarp) return;
    if (!std::exchange(id.saw_early_data, true)) raise_async(receiver, IBV_EVENT_COMM_EST);
}

Verdict find_no_receive(Qp& qp, Send& send) {
    Qp& peer = *peer_of(qp);
    if (!std::exchange(send.found_no_receive, true)) ++peer.nic->counters.receiver_not_ready;
    if (peer.nic->profile.is_iwarp) return refuse(peer, IBV_EVENT_QP_FATAL, IBV_WC_REM_OP_ERR);
    return qp.attributes.rnr_retry == retry_for_ever ? Verdict() : IBV_WC_RNR_RETRY_EXC_ERR;
}

void complete_receive(Qp& qp, const Receive& receive, ibv_wc entry) {
    entry.wr_id = receive.id;
    entry.opcode = IBV_WC_RECV;
    complete(qp.qp_base.recv_cq, {.entry = entry, .qp = &qp, .is_receive = true});
}

bool invalidate(const Qp& qp, uint32_t key) {
    Mr* mr = find_mr(key);
    if (!mr || mr->rkey != key || mr->pd != root_of(qp.qp_base.pd) || !mr->invalidatable) return false;
    return !std::exchange(mr->invalidated, true);
}

ibv_wc_status fill_receive(Qp& receiver, const Send& send, const Pieces& message) {
    const Receive receive = *std::exchange(receiver.filling, std::nullopt);
    const ibv_qp& base = receiver.qp_base;
    const std::optional<Pieces> room = local_pieces(base.srq ? base.srq->pd : base.pd, receive.sges);
    ibv_wc entry{.byte_len = static_cast<uint32_t>(total_bytes(message))};
    if (!room) {
        entry.status = IBV_WC_LOC_PROT_ERR;
    } else if (entry.byte_len > total_bytes(*room)) {
        entry.status = IBV_WC_LOC_LEN_ERR;
    } else if (send.opcode == IBV_WR_SEND_WITH_INV) {
        entry.status = invalidate(receiver, send.remote_key) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
        entry.wc_flags = IBV_WC_WITH_INV;
        entry.invalidated_rkey = send.remote_key;
    }
    if (entry.status == IBV_WC_SUCCESS) copy_pieces(message, *room);
    complete_receive(receiver, receive, entry);
    if (entry.status == IBV_WC_SUCCESS) return IBV_WC_SUCCESS;
    enter_error(receiver);
    return IBV_WC_REM_INV_REQ_ERR;
}

bool conclude_issue(Qp& qp, Verdict verdict) {
    if (verdict) qp.sends[qp.issued++].status = *verdict;
    return verdict.has_value();
}

bool issue_send(Qp& qp, Send& send) {
    const std::optional<Pieces> message = local_pieces(qp, send);
    if (!message) return conclude_issue(qp, IBV_WC_LOC_PROT_ERR);
    Qp& peer = *peer_of(qp);
    note_arrival(peer);
    if (!peer.filling) {
        std::deque<Receive>& posted = peer.receive_queue().posted;
        if (posted.empty()) return conclude_issue(qp, find_no_receive(qp, send));
        peer.filling = std::move(posted.front());
        posted.pop_front();
        if (total_bytes(*message) > qp.nic->profile.mtu) return true;  // its other packets take a step
    }
    return conclude_issue(qp, fill_receive(peer, send, *message));
}

bool issue_read(Qp& qp) {
    if (qp.reads_issued >= qp.attributes.max_rd_atomic) return false;  // and all behind it wait too
    Qp& peer = *peer_of(qp);
    if (++qp.reads_issued <= peer.attributes.max_dest_rd_atomic) return conclude_issue(qp, IBV_WC_SUCCESS);
    violation("{} READs at once, where the peer serves {}", qp.reads_issued,
              peer.attributes.max_dest_rd_atomic);
    return conclude_issue(qp, refuse(peer, IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR));
}

bool issue_next(Qp& qp) {
    if (qp.issued == qp.sends.size()) return false;
    if (qp.issued && qp.sends[qp.issued - 1].status != IBV_WC_SUCCESS) return false;
    if (const Verdict reached = reach_peer(qp); reached != IBV_WC_SUCCESS) return conclude_issue(qp, reached);
    Send& send = qp.sends[qp.issued];
    if ((send.flags & IBV_SEND_FENCE) && qp.reads_issued) return false;
    if (send.opcode == IBV_WR_RDMA_READ) return issue_read(qp);
    if (send.opcode == IBV_WR_RDMA_WRITE) return conclude_issue(qp, transfer(qp, send));
    return issue_send(qp, send);
}

/// A request that fails has a completion, signalled or not.
void retire_oldest(Qp& qp, ibv_wc_status status) {
    const Send& send = qp.sends.front();
    ++qp.unsignalled;
    if (status != IBV_WC_SUCCESS || qp.signals_all || (send.flags & IBV_SEND_SIGNALED)) {
        const ibv_wc_opcode opcode = send.opcode == IBV_WR_RDMA_READ    ? IBV_WC_RDMA_READ
                                     : send.opcode == IBV_WR_RDMA_WRITE ? IBV_WC_RDMA_WRITE
                                                                        : IBV_WC_SEND;
        complete(qp.qp_base.send_cq, {.entry = {.wr_id = send.id, .status = status, .opcode = opcode},
                                      .qp = &qp,
                                      .send_slots = std::exchange(qp.unsignalled, 0)});
    }
    qp.reads_posted -= send.opcode == IBV_WR_RDMA_READ;
    qp.sends.pop_front();
}

bool complete_oldest(Qp& qp) {
    if (qp.issued == 0) return false;
    Send& send = qp.sends.front();
    ibv_wc_status status = send.status;
    if (send.opcode == IBV_WR_RDMA_READ && status == IBV_WC_SUCCESS) {
        --qp.reads_issued;
        status = reach_peer(qp) == IBV_WC_SUCCESS ? transfer(qp, send) : IBV_WC_RETRY_EXC_ERR;
    }
    --qp.issued;
    retire_oldest(qp, status);
    if (status != IBV_WC_SUCCESS) enter_error(qp);
    return true;
}

bool flush_send(Qp& qp) {
    if (qp.sends.empty()) return false;
    retire_oldest(qp, IBV_WC_WR_FLUSH_ERR);
    return true;
}

bool flush_receive(Qp& qp) {
    if (qp.filling) {
        const Receive receive = *std::exchange(qp.filling, std::nullopt);
        if (qp.qp_base.srq && qp.nic->profile.abandons_partial_receive) {
            --qp.receive_queue().slots_used;
            ++qp.nic->counters.abandoned_receives;
        } else {
            complete_receive(qp, receive, {.status = IBV_WC_WR_FLUSH_ERR});
        }
    } else if (qp.receives_to_flush) {
        --qp.receives_to_flush;
        complete_receive(qp, qp.receives.posted.front(), {.status = IBV_WC_WR_FLUSH_ERR});
        qp.receives.posted.pop_front();
    } else if (qp.last_wqe_events_due) {
        --qp.last_wqe_events_due;
        raise_async(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    } else {
        return false;
    }
    return true;
}

bool either(Qp& qp, bool (*first)(Qp&), bool (*second)(Qp&)) {
    if (network().dice.one_in(2)) std::swap(first, second);
    return first(qp) || second(qp);
}

}  // namespace

void mark_busy(Qp& qp) {
    if (!std::exchange(qp.busy, true)) network().busy_qps.push_back(&qp);
}

void enter_error(Qp& qp) {
    if (qp.was_reset) return;
    const Profile& profile = qp.nic->profile;
    const bool is_news = std::exchange(qp.attributes.qp_state, IBV_QPS_ERR) != IBV_QPS_ERR;
    if (is_news && qp.qp_base.srq && !profile.flushes_with_srq) {
        violation("the library crashes as it flushes a queue pair that has a shared receive queue");
    }
    if (is_news && profile.flush_drops_others) drop_other_completions(qp);
    if (is_news || profile.flushes_late_receives) qp.receives_to_flush = qp.receives.posted.size();
    if (qp.qp_base.srq && profile.last_wqe_event == Profile::LastWqeEvent::repeated) {
        qp.last_wqe_events_due += network().dice.between(1, 2);
    } else if (qp.qp_base.srq && profile.last_wqe_event == Profile::LastWqeEvent::once) {
        qp.last_wqe_events_due += is_news;
    }
    mark_busy(qp);
    if (is_news && profile.is_iwarp && qp.connection) {
        // The queue pair is the TCP connection, so both sides hear of its end.
        for (const int side : {0, 1}) send_to(*qp.connection, side, {.kind = Message::Kind::disconnect});
    }
}

bool has_work(const Qp& qp) {
    if (!qp.alive || qp.nic->removed) return false;
    if (!qp.sends.empty()) return true;
    return qp.state() == IBV_QPS_ERR && (qp.filling || qp.receives_to_flush || qp.last_wqe_events_due);
}

bool advance(Qp& qp) {
    if (qp.state() == IBV_QPS_ERR) return either(qp, flush_send, flush_receive);
    return !is_held_up(qp) && either(qp, issue_next, complete_oldest);
}

}  // namespace nvmeofd::sim
