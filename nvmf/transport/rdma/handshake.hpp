#pragma once

#include <span>
#include <variant>

#include "nvmf/spec/rdma_cm.hpp"
#include "rdma/device.hpp"

namespace nvmeofd::transport {

/// The sizes of a queue pair, from what its host asked for and what the device can do.
struct QueueParams {
    uint16_t queue_id = 0;
    uint16_t entries = 0;
    uint16_t largest_entries = 0;
    uint32_t send_slots = 0;
    uint8_t read_depth = 0;
};

/// Reads a connection request's private data.
std::variant<QueueParams, spec::CmStatus> negotiate(std::span<const std::byte> private_data,
                                                    rdma::ReadDepths offered,
                                                    const rdma::DeviceLimits& limits);

}  // namespace nvmeofd::transport
