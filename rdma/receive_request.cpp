#include "rdma/receive_request.hpp"

#include "rdma/mlx5_direct/data_segment.hpp"

namespace nvmeofd::rdma {

ReceiveRequest::ReceiveRequest(const Device& device, WorkId id, const ibv_sge& first, const ibv_sge& second)
    : header{.wr_id = id}, pieces{first, second} {
    if (device.provider() == Provider::mlx5_direct) {
        segments = {mlx5::data_segment(first),
                    second.length ? mlx5::data_segment(second) : mlx5::end_of_scatter_list()};
    } else {
        header.sg_list = pieces.data();
        header.num_sge = second.length ? 2 : 1;
    }
}

}  // namespace nvmeofd::rdma
