#include "rdma/mlx5_direct/completion_ring.hpp"

namespace nvmeofd::rdma::mlx5 {
namespace {

uint8_t opcode_of(const mlx5_cqe64& entry) {
    return entry.op_own >> 4;
}

bool is_receive(const mlx5_cqe64& entry) {
    const uint8_t opcode = opcode_of(entry);
    return (opcode >= MLX5_CQE_RESP_WR_IMM && opcode <= MLX5_CQE_RESP_SEND_INV) ||
           opcode == MLX5_CQE_RESP_ERR;
}

/// A failed entry has the layout mlx5_err_cqe, with the same place for the counter and the queue pair's
/// number.
ibv_wc_status status_of_failure(const mlx5_cqe64& entry) {
    switch (reinterpret_cast<const uint8_t*>(&entry)[offsetof(mlx5_err_cqe, syndrome)]) {
    case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR: return IBV_WC_LOC_LEN_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR: return IBV_WC_LOC_QP_OP_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR: return IBV_WC_LOC_PROT_ERR;
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR: return IBV_WC_WR_FLUSH_ERR;
    case MLX5_CQE_SYNDROME_MW_BIND_ERR: return IBV_WC_MW_BIND_ERR;
    case MLX5_CQE_SYNDROME_BAD_RESP_ERR: return IBV_WC_BAD_RESP_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR: return IBV_WC_LOC_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR: return IBV_WC_REM_INV_REQ_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR: return IBV_WC_REM_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_OP_ERR: return IBV_WC_REM_OP_ERR;
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR: return IBV_WC_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR: return IBV_WC_RNR_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR: return IBV_WC_REM_ABORT_ERR;
    default: return IBV_WC_GENERAL_ERR;
    }
}

/// Up to 32 bytes are at the start of the entry. Up to 64 are in the half before it.
std::span<const std::byte> scattered_data(const mlx5_cqe64& entry) {
    const mlx5_cqe64* const start = entry.op_own & MLX5_INLINE_SCATTER_32 ? &entry : &entry - 1;
    return {reinterpret_cast<const std::byte*>(start), be32toh(entry.byte_cnt)};
}

}  // namespace

CompletionRing::CompletionRing(const std::shared_ptr<Device>& device, const CompletionQueueOptions& options)
    : CompletionQueue(device, options, ibv_create_cq) {
    mlx5dv_cq ring{};
    mlx5dv_obj object{.cq = {get(), &ring}};
    if (const int code = mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ))
        throw_device_error(*device, "take over a completion queue", code);
    const size_t halves = ring.cqe_size / sizeof(mlx5_cqe64);
    stride_ = ring.cqe_size;
    next_ = first_ = static_cast<const mlx5_cqe64*>(ring.buf) + (halves - 1);
    end_ = first_ + ring.cqe_cnt * halves;
    records_ = ring.dbrec;
    register_ = static_cast<std::byte*>(ring.cq_uar) + MLX5_CQ_DOORBELL;
    number_ = ring.cqn;
}

/// The card ignores a request that bears the sequence number of an event which it has raised already.
bool CompletionRing::arm() {
    const uint32_t request = (events() & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (consumed_ & index_mask);
    publish(records_ + arm_record, request);
    flush_stores();
    write_register(register_, htobe64(uint64_t{request} << 32 | number_));
    flush_stores();
    return true;
}

FinishedWork CompletionRing::take_unusual(const mlx5_cqe64& entry, DirectQueuePair& queue_pair) {
    const uint16_t counter = Completion{entry}.counter();
    const uint8_t opcode = opcode_of(entry);
    const bool receive = is_receive(entry);

    // The other opcodes belong to features that are never turned on: resizing, signatures and tag matching.
    if (!receive && opcode != MLX5_CQE_REQ && opcode != MLX5_CQE_REQ_ERR)
        return {unsignalled, IBV_WC_GENERAL_ERR};

    ibv_wc_status status = IBV_WC_SUCCESS;
    if (opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR) {
        status = status_of_failure(entry);
    } else if (entry.op_own & scatter_bits) {
        status = scatter(scattered_data(entry), receive ? queue_pair.scatter_list_of_receive(counter)
                                                        : queue_pair.sends().scatter_list(counter));
    }
    return {receive ? queue_pair.take_receive(counter) : queue_pair.sends().take(counter), status};
}

FinishedWork CompletionRing::Completion::take_late(SharedReceiveQueue* shared) const {
    const bool has_id = shared && is_receive(entry);
    return {has_id ? static_cast<SharedReceiveRing*>(shared)->take(counter()) : unsignalled,
            IBV_WC_WR_FLUSH_ERR};
}

}  // namespace nvmeofd::rdma::mlx5
