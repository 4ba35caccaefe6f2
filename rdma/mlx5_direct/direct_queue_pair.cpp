#include "rdma/mlx5_direct/direct_queue_pair.hpp"

namespace nvmeofd::rdma::mlx5 {
namespace {

QueuePairOptions fit_to_rings(QueuePairOptions options) {
    NVMEOFD_ASSERT(options.thread_domain);
    options.capacities.receive_scatter_entries = std::tuple_size_v<ReceiveRing::Entry>;
    options.capacities.inline_bytes = std::min(options.capacities.inline_bytes, SendRing::most_inline_bytes);
    return options;
}

}  // namespace

DirectQueuePair::DirectQueuePair(std::shared_ptr<Device> device, ConnectionId& id,
                                 const QueuePairOptions& options)
    : ExternalQueuePair(std::move(device), id, fit_to_rings(options)),
      rings_(take_over_rings()),
      shared_receives_(static_cast<SharedReceiveRing*>(options.shared_receives)),
      sends_(rings_, number(), options.thread_domain->doorbell_offset),
      own_receives_(rings_) {
    limit_inline_bytes(SendRing::most_inline_bytes);
}

mlx5dv_qp DirectQueuePair::take_over_rings() const {
    mlx5dv_qp rings{};
    mlx5dv_obj object{.qp = {get(), &rings}};
    if (const int code = mlx5dv_init_obj(&object, MLX5DV_OBJ_QP))
        throw_device_error(device(), "take over a queue pair", code);
    if (rings.sq.stride != MLX5_SEND_WQE_BB ||
        (rings.rq.wqe_cnt && rings.rq.stride != sizeof(ReceiveRing::Entry))) {
        throw_device_error(device(), "use this libmlx5's queue pairs with mlx5_direct", EOPNOTSUPP);
    }
    return rings;
}

}  // namespace nvmeofd::rdma::mlx5
