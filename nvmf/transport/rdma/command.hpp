#pragma once

#include "nvmf/target/request.hpp"
#include "nvmf/transport/rdma/receive_ring.hpp"
#include "nvmf/transport/rdma/segments.hpp"

namespace nvmeofd::transport {

/// A request, with what RDMA adds to it.
struct Command : target::Request {
    struct alignas(page_bytes) Page {
        std::array<std::byte, spec::rdma_traits.in_capsule_bytes> bytes;
    };

    alignas(64) Receive* receive = nullptr;  ///< kept for its data
    std::unique_ptr<Page> copied;            ///< the data instead, when the ring could not spare the receive
    bool reading = false;                    ///< the NIC has its buffer, for an RDMA READ

    // For a signalled response, and those since the one before.
    bool after_data = false;  ///< whether any may have sent data, and so may hold a buffer
    uint32_t send_slots = 0;

    spec::Completion* registered_response = nullptr;  ///< where the device cannot send it inline

    std::unique_ptr<Segments> segments;  ///< made when first needed
    bool is_segmented() const { return segments && !segments->empty(); }
};

}  // namespace nvmeofd::transport
