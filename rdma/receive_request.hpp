#pragma once

#include <infiniband/mlx5dv.h>

#include <array>

#include "rdma/device.hpp"
#include "rdma/work.hpp"

namespace nvmeofd::rdma {

/// A receive into one or two pieces of memory. It is built once, in the form that the device's provider
/// posts, and can be posted again and again. In a shared receive queue, its id must not be 0.
struct ReceiveRequest {
    ReceiveRequest(const Device& device, WorkId id, const ibv_sge& first, const ibv_sge& second = {});
    ReceiveRequest(const ReceiveRequest&) = delete;
    ReceiveRequest& operator=(const ReceiveRequest&) = delete;

    static ReceiveRequest* of(ibv_recv_wr* header) { return reinterpret_cast<ReceiveRequest*>(header); }

    /// Requests are chained through `header.next`, for every provider.
    ibv_recv_wr header;
    union {
        std::array<ibv_sge, 2> pieces;              ///< for the library
        std::array<mlx5_wqe_data_seg, 2> segments;  ///< for mlx5_direct
    };
};

/// The result of posting a chain of receives.
struct [[nodiscard]] Posting {
    /// An errno value, or 0.
    int error = 0;

    /// After an error: the first request that the device did not take, from which the others are
    /// chained. Null if it took them all and then failed to ring its doorbell.
    ibv_recv_wr* unposted = nullptr;

    bool ok() const { return error == 0; }
};

/// A queue pair's own receive queue, or a shared one.
class ReceiveQueue {
public:
    virtual ~ReceiveQueue() = default;

    /// Posts a null-terminated chain.
    virtual Posting post_receives(ReceiveRequest& first) = 0;
};

}  // namespace nvmeofd::rdma
