#include "nvmf/transport/rdma/handshake.hpp"

#include <algorithm>
#include <cstring>

#include "nvmf/target/limits.hpp"

namespace nvmeofd::transport {

std::variant<QueueParams, spec::CmStatus> negotiate(std::span<const std::byte> private_data,
                                                    rdma::ReadDepths offered,
                                                    const rdma::DeviceLimits& limits) {
    using spec::CmStatus;
    spec::CmRequest request;
    if (private_data.size() < sizeof request) return CmStatus::invalid_length;  // InfiniBand pads it
    std::memcpy(&request, private_data.data(), sizeof request);
    if (request.record_format != 0) return CmStatus::invalid_record_format;
    if (request.queue_id > spec::max_io_queues) return CmStatus::invalid_queue_id;

    // A quarter of a completion queue may go to shared receives, and a command completes up to three times.
    const uint32_t largest =
        std::min({uint32_t{target::limits::queue_entries}, limits.work_requests, limits.completions / 5});
    if (limits.scatter_entries == 0 || largest < 4) return CmStatus::no_resources;

    // Linux ignores CRQSIZE in our reply, so a request that is too large is rejected, not reduced.
    const uint32_t entries = request.host_last_send_entry + 1U;
    if (entries < 2 || entries > largest) return CmStatus::invalid_send_queue_size;
    if (request.host_receive_entries == 0) return CmStatus::invalid_receive_queue_size;

    // The host never reads our memory, so its initiator depth is ignored. ESXi sends a non-zero one.
    const uint8_t read_depth = std::min(offered.initiator, limits.read_depths.initiator);
    if (read_depth == 0) return CmStatus::invalid_inbound_read_depth;

    return QueueParams{
        .queue_id = request.queue_id,
        .entries = static_cast<uint16_t>(entries),
        .largest_entries = static_cast<uint16_t>(largest),
        .send_slots = std::min(2 * entries + 1, limits.work_requests),  // data, response; the drain marker
        .read_depth = read_depth};
}

}  // namespace nvmeofd::transport
