#pragma once

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cstring>
#include <span>

namespace nvmeofd::rdma::mlx5 {

/// The length must not be 0, which the card reads as 2 GiB.
[[gnu::always_inline]] inline mlx5_wqe_data_seg data_segment(const ibv_sge& piece) {
    return {htobe32(piece.length), htobe32(piece.lkey), htobe64(piece.addr)};
}

/// Follows the last piece of a receive whose entry has room for more.
inline mlx5_wqe_data_seg end_of_scatter_list() {
    return {0, htobe32(MLX5_INVALID_LKEY), 0};
}

/// Copies a message that the card has put into its completion to where the request asked for it.
inline ibv_wc_status scatter(std::span<const std::byte> message, std::span<const mlx5_wqe_data_seg> list) {
    for (const mlx5_wqe_data_seg& segment : list) {
        const size_t length = std::min<size_t>(message.size(), be32toh(segment.byte_count));
        if (length == 0) break;
        std::memcpy(reinterpret_cast<void*>(be64toh(segment.addr)), message.data(), length);
        message = message.subspan(length);
    }
    return message.empty() ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
}

}  // namespace nvmeofd::rdma::mlx5
