#include "tests/bench/soft_connectx/queue_pair.hpp"

#include "tests/bench/soft_connectx/card.hpp"

namespace bench::soft_connectx {
namespace {

constexpr uint32_t segment_bytes = 16;

}  // namespace

/// A send entry, copied out of the ring so that it does not wrap.
struct QueuePair::Request {
    alignas(8) std::array<std::byte, limits::send_entry_bytes> raw;
    mlx5_wqe_ctrl_seg control;
    uint8_t opcode;
    uint32_t bytes;

    uint16_t blocks() const { return (bytes + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB; }

    /// Calls `take` with each piece of local data from `at` on, and returns their total length.
    template <class Take>
    uint32_t each_piece(uint32_t at, uint32_t owner, Take take) const {
        uint32_t total = 0;
        while (at < bytes) {
            const uint32_t count = be32toh(get<uint32_t>(&raw, at));
            Bytes piece;
            if (count & MLX5_INLINE_SEG) {
                const uint32_t length = count & ~MLX5_INLINE_SEG;
                if (opcode == MLX5_OPCODE_RDMA_READ) fail("an RDMA READ has inline data");
                if (length > bytes - at - sizeof count) fail("inline data is longer than its entry", length);
                piece = {const_cast<std::byte*>(&raw[at + sizeof count]), length};
                at += (sizeof count + length + segment_bytes - 1) / segment_bytes * segment_bytes;
            } else {
                const bool card_writes = opcode == MLX5_OPCODE_RDMA_READ;
                piece = card().keys.resolve(get<mlx5_wqe_data_seg>(&raw, at), owner, card_writes);
                at += segment_bytes;
            }
            take(piece, total);
            total += piece.size();
        }
        return total;
    }
};

void QueuePair::ring_doorbell() {
    rung = read_record(send_record);
    if (rung == executed) return;
    if (state != IBV_QPS_RTS && state != IBV_QPS_ERR) fail("a send was posted before RTS", number);
    if (uint16_t(rung - reported) > send_blocks) fail("send queue overflow", uint16_t(rung - reported));
}

void QueuePair::enter(ibv_qp_state next) {
    if (next == IBV_QPS_RESET) rung = executed = reported = own_receives.taken = 0;
    if (next == IBV_QPS_ERR && state != IBV_QPS_ERR && shared_receives) {
        async_events->raise(user_handle, IBV_EVENT_QP_LAST_WQE_REACHED);
        ++events;
    }
    state = next;
}

mlx5_cqe64 QueuePair::completion(uint16_t index, uint32_t bytes, uint8_t send_opcode) const {
    mlx5_cqe64 entry{};
    entry.srqn_uidx = htobe32(user_index);
    entry.byte_cnt = htobe32(bytes);
    entry.sop_drop_qpn = htobe32(send_opcode << 24 | number);
    entry.wqe_counter = htobe16(index);
    return entry;
}

void QueuePair::complete_in_error(CompletionQueue& queue, mlx5_cqe64 entry, uint8_t opcode,
                                  uint8_t syndrome) {
    put(&entry, offsetof(mlx5_err_cqe, syndrome), syndrome);
    queue.push(entry, opcode);
}

// Sending

QueuePair::Request QueuePair::fetch() const {
    const auto block = [this](uint32_t ahead) {
        return send_ring + size_t{(executed + ahead) & (send_blocks - 1)} * MLX5_SEND_WQE_BB;
    };
    Request request;
    request.control = get<mlx5_wqe_ctrl_seg>(block(0), 0);
    const uint32_t first = be32toh(request.control.opmod_idx_opcode),
                   second = be32toh(request.control.qpn_ds);
    request.opcode = first;
    request.bytes = (second & 0xff) * segment_bytes;
    if (first >> 8 != executed) fail("a send entry has the wrong index or a modifier", first);
    if (second >> 8 != number) fail("a send entry has the wrong queue pair number", second);
    if (!request.bytes || request.bytes > request.raw.size()) fail("a send entry has a bad size", second);
    if (request.blocks() > uint16_t(rung - executed)) fail("the doorbell record splits an entry", second);
    for (uint32_t i = 0; i < request.blocks(); ++i) {
        std::memcpy(&request.raw[i * MLX5_SEND_WQE_BB], block(i), MLX5_SEND_WQE_BB);
    }
    return request;
}

uint32_t QueuePair::send(const Request& request) {
    Response response{};
    const uint32_t bytes = request.each_piece(segment_bytes, domain, [&](Bytes piece, uint32_t offset) {
        if (offset + piece.size() > response.size()) fail("a response is longer than 16 bytes");
        std::memcpy(&response[offset], piece.data(), piece.size());
    });
    if (bytes != response.size()) fail("a response is shorter than 16 bytes", bytes);
    const bool invalidates = request.opcode == MLX5_OPCODE_SEND_INVAL;
    const bool does_io = peer->connected();
    const uint16_t status = peer->take_response(
        response, invalidates ? std::optional(be32toh(request.control.imm)) : std::nullopt);
    if (status) card().failed_status = status;
    card().counts.commands += does_io && !status;
    return bytes;
}

uint32_t QueuePair::transfer(const Request& request) {
    const bool reading = request.opcode == MLX5_OPCODE_RDMA_READ;
    if (request.bytes < 2 * segment_bytes) fail("an RDMA entry lacks its remote address");
    if (reading && !read_depth) fail("an RDMA READ on a queue pair whose read depth is 0");
    const auto remote = get<mlx5_wqe_raddr_seg>(&request.raw, segment_bytes);
    if (remote.reserved) fail("a remote address has its reserved word set", remote.reserved);
    return request.each_piece(2 * segment_bytes, domain, [&](Bytes piece, uint32_t offset) {
        peer->transfer(be32toh(remote.rkey), be64toh(remote.raddr) + offset, piece, reading);
    });
}

uint32_t QueuePair::execute(const Request& request) {
    switch (request.opcode) {
    case MLX5_OPCODE_NOP: return 0;
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_INVAL: return send(request);
    case MLX5_OPCODE_RDMA_READ:
    case MLX5_OPCODE_RDMA_WRITE: return transfer(request);
    default: fail("a send entry has an unknown opcode", request.opcode);
    }
}

void QueuePair::run_sends() {
    while (executed != rung) {
        const bool healthy = state == IBV_QPS_RTS && peer;
        if (!healthy && state != IBV_QPS_ERR && !card().retries_run_out) return;  // it waits for an answer
        const Request request = fetch();
        const uint16_t index = std::exchange(executed, executed + request.blocks());
        ++card().counts.requests;
        if (healthy) {
            const uint32_t bytes = execute(request);
            if (!(request.control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE)) continue;
            send_completions->push(completion(index, bytes, request.opcode), MLX5_CQE_REQ);
        } else {
            // Signalled or not, each entry has a completion now.
            const uint8_t syndrome = state == IBV_QPS_ERR ? MLX5_CQE_SYNDROME_WR_FLUSH_ERR
                                                          : MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
            complete_in_error(*send_completions, completion(index, 0, request.opcode), MLX5_CQE_REQ_ERR,
                              syndrome);
            enter(IBV_QPS_ERR);
        }
        ++card().counts.completions;
        reported = executed;
    }
}

// Receiving

void QueuePair::deliver(const Capsule& capsule) {
    const auto [index, segments] = receives().take();
    const bool scatters = scatters_to_completions && capsule.bytes <= receive_completions->scatter_limit();
    uint32_t placed = 0;
    for (const mlx5_wqe_data_seg& segment : segments) {
        if (placed == capsule.bytes || be32toh(segment.lkey) == MLX5_INVALID_LKEY) break;
        const Bytes room = card().keys.resolve(segment, receives().domain, true);
        const uint32_t length = std::min<size_t>(room.size(), capsule.bytes - placed);
        if (!scatters) capsule.copy_to(room.first(length), placed);
        placed += length;
    }
    if (placed < capsule.bytes) fail("a receive buffer is too small", placed);
    Command scattered = capsule.command;
    receive_completions->push(completion(index, capsule.bytes), MLX5_CQE_RESP_SEND,
                              scatters ? std::as_writable_bytes(std::span(scattered)) : Bytes{});
    ++card().counts.completions;
}

void QueuePair::deliver_capsules() {
    if (state == IBV_QPS_ERR) {
        while (own_receives.posted()) {
            complete_in_error(*receive_completions, completion(own_receives.take().index, 0),
                              MLX5_CQE_RESP_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
        }
    } else if (peer && receive_completions->hungry) {
        while (peer->has_capsule() && receives().posted()) deliver(peer->next_capsule());
    }
}

}  // namespace bench::soft_connectx
