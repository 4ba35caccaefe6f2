#include "rdma/mlx5_direct/shared_receive_ring.hpp"

#include <bit>

#include "rdma/mlx5_direct/barriers.hpp"
#include "rdma/mlx5_direct/data_segment.hpp"

namespace nvmeofd::rdma::mlx5 {

SharedReceiveRing::SharedReceiveRing(const std::shared_ptr<Device>& device,
                                     std::shared_ptr<ThreadDomain> domain, uint32_t entries)
    : SharedReceiveQueue(device, std::move(domain), entries) {
    mlx5dv_srq ring{};
    mlx5dv_obj object{.srq = {get(), &ring}};
    if (const int code = mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ))
        throw_device_error(*device, "take over a shared receive queue", code);
    if (ring.stride != sizeof(Entry) || ring.head != 0 || !std::has_single_bit(ring.tail + 1))
        throw_device_error(*device, "use this libmlx5's shared receive queues with mlx5_direct", EOPNOTSUPP);

    // The buffer is longer than the list. The library keeps the rest for on-demand paging.
    entries_ = static_cast<Entry*>(ring.buf);
    record_ = ring.dbrec;
    ids_.resize(ring.tail + 1, free);
    for (Entry& entry : std::span(entries_, ids_.size())) entry.end = end_of_scatter_list();
}

Posting SharedReceiveRing::post_receives(ReceiveRequest& first) {
    Entry* const entries = entries_;
    WorkId* const ids = ids_.data();
    const size_t mask = ids_.size() - 1;
    size_t index = next_;
    uint16_t counter = counter_;

    ibv_recv_wr* request = &first.header;
    for (; request; request = request->next, ++counter) {
        size_t next = (index + 1) & mask;
        if (ids[next] != free) [[unlikely]] {
            while (ids[next] != free) next = (next + 1) & mask;
            if (next == index) break;
        }
        entries[index].link.next_wqe_index = htobe16(next);
        entries[index].segments = ReceiveRequest::of(request)->segments;
        ids[std::exchange(index, next)] = request->wr_id;
    }
    next_ = index;
    publish(record_, counter_ = counter);
    return {request ? ENOMEM : 0, request};
}

}  // namespace nvmeofd::rdma::mlx5
