#pragma once

#include <array>
#include <cstdint>

/// The private data of the RDMA Transport Specification's connection handshake.
namespace nvmeofd::spec {

struct CmRequest {
    uint16_t record_format = 0;
    uint16_t queue_id = 0;
    uint16_t host_receive_entries = 0;  ///< HRQSIZE: a count
    uint16_t host_last_send_entry = 0;  ///< HSQSIZE: a count less one
    uint16_t controller_id = 0;
    std::array<uint8_t, 22> reserved{};
};
static_assert(sizeof(CmRequest) == 32);

struct CmAccept {
    uint16_t record_format = 0;
    uint16_t controller_receive_entries = 0;
    std::array<uint8_t, 28> reserved{};
};
static_assert(sizeof(CmAccept) == 32);

enum class CmStatus : uint16_t {
    invalid_length = 1,
    invalid_record_format,
    invalid_queue_id,
    invalid_send_queue_size,
    invalid_receive_queue_size,
    no_resources,
    invalid_inbound_read_depth,
    invalid_outbound_read_depth,
    invalid_controller_id,
};

struct CmReject {
    uint16_t record_format = 0;
    CmStatus status{};
};
static_assert(sizeof(CmReject) == 4);

constexpr const char* describe(CmStatus status) {
    switch (status) {
    case CmStatus::invalid_length: return "invalid private data length";
    case CmStatus::invalid_record_format: return "invalid record format";
    case CmStatus::invalid_queue_id: return "invalid queue id";
    case CmStatus::invalid_send_queue_size: return "invalid send queue size";
    case CmStatus::invalid_receive_queue_size: return "invalid receive queue size";
    case CmStatus::no_resources: return "no resources";
    case CmStatus::invalid_inbound_read_depth: return "invalid inbound RDMA READ depth";
    case CmStatus::invalid_outbound_read_depth: return "invalid outbound RDMA READ depth";
    case CmStatus::invalid_controller_id: return "invalid controller id";
    }
    return "unknown status";
}

}  // namespace nvmeofd::spec
