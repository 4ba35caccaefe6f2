#pragma once

#include <string>

#include "nvmf/spec/capsule.hpp"

/// The statuses that the target sends. Do Not Retry makes Linux skip failover or delete the controller, so it
/// is set only where the same command would fail again on every path.
namespace nvmeofd::spec::status {

inline constexpr Status do_not_retry = NVME_SC_DNR;

constexpr Status of_type(unsigned type, unsigned code) {
    return static_cast<Status>(type << NVME_SCT_SHIFT | code);
}
constexpr Status lasting(unsigned type, unsigned code) {
    return of_type(type, code) | do_not_retry;
}

/// Code and type alone, for comparing what another implementation sent.
constexpr Status code_of(Status status) {
    return status & 0x7ff;
}

inline constexpr Status success = 0;

inline constexpr Status invalid_opcode = lasting(NVME_SCT_GENERIC, NVME_SC_INVALID_OPCODE);
inline constexpr Status invalid_field = lasting(NVME_SCT_GENERIC, NVME_SC_INVALID_FIELD);
inline constexpr Status invalid_namespace = lasting(NVME_SCT_GENERIC, NVME_SC_INVALID_NS);
inline constexpr Status sequence_error = lasting(NVME_SCT_GENERIC, NVME_SC_CMD_SEQ_ERROR);
inline constexpr Status sgl_segment_invalid = lasting(NVME_SCT_GENERIC, NVME_SC_SGL_INVALID_LAST);
inline constexpr Status sgl_count_invalid = lasting(NVME_SCT_GENERIC, NVME_SC_SGL_INVALID_COUNT);
inline constexpr Status sgl_length_invalid = lasting(NVME_SCT_GENERIC, NVME_SC_SGL_INVALID_DATA);
inline constexpr Status sgl_type_invalid = lasting(NVME_SCT_GENERIC, NVME_SC_SGL_INVALID_TYPE);
inline constexpr Status sgl_offset_invalid = lasting(NVME_SCT_GENERIC, NVME_SC_SGL_INVALID_OFFSET);
inline constexpr Status atomic_unit_exceeded = lasting(NVME_SCT_GENERIC, NVME_SC_AWU_EXCEEDED);
inline constexpr Status fused_missing = lasting(NVME_SCT_GENERIC, NVME_SC_FUSED_MISSING);
inline constexpr Status write_protected = lasting(NVME_SCT_GENERIC, NVME_SC_NS_WRITE_PROTECTED);
inline constexpr Status lba_out_of_range = lasting(NVME_SCT_GENERIC, NVME_SC_LBA_RANGE);
inline constexpr Status reservation_conflict = lasting(NVME_SCT_GENERIC, NVME_SC_RESERVATION_CONFLICT);
inline constexpr Status fused_failed = of_type(NVME_SCT_GENERIC, NVME_SC_FUSED_FAIL);
inline constexpr Status internal_error = of_type(NVME_SCT_GENERIC, NVME_SC_INTERNAL);
inline constexpr Status abort_requested = of_type(NVME_SCT_GENERIC, NVME_SC_ABORT_REQ);
inline constexpr Status aborted_with_queue = of_type(NVME_SCT_GENERIC, NVME_SC_ABORT_QUEUE);
inline constexpr Status capacity_exceeded = of_type(NVME_SCT_GENERIC, NVME_SC_CAP_EXCEEDED);
inline constexpr Status transient_transport_error = of_type(NVME_SCT_GENERIC, NVME_SC_TRAN_TPORT_ERROR);

inline constexpr Status abort_limit = of_type(NVME_SCT_CMD_SPECIFIC, NVME_SC_ABORT_LIMIT);
inline constexpr Status event_request_limit = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_ASYNC_LIMIT);
inline constexpr Status invalid_log_page = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_INVALID_LOG_PAGE);
inline constexpr Status not_saveable = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_FEATURE_NOT_SAVEABLE);
inline constexpr Status not_changeable = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_FEATURE_NOT_CHANGEABLE);
inline constexpr Status not_per_namespace = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_FEATURE_NOT_PER_NS);
inline constexpr Status size_limit_exceeded = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_CMD_SIZE_LIMIT_EXCEEDED);
inline constexpr Status overlapping_ranges = lasting(NVME_SCT_CMD_SPECIFIC, 0x87);
inline constexpr Status connect_format = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_FORMAT);
inline constexpr Status connect_busy = of_type(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_CTRL_BUSY);
inline constexpr Status connect_invalid = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_PARAM);
inline constexpr Status connect_invalid_host = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_HOST);
inline constexpr Status authentication_required = lasting(NVME_SCT_CMD_SPECIFIC, NVME_SC_AUTH_REQUIRED);

inline constexpr Status write_fault = of_type(NVME_SCT_MEDIA, NVME_SC_WRITE_FAULT);
inline constexpr Status read_error = of_type(NVME_SCT_MEDIA, NVME_SC_READ_ERROR);
inline constexpr Status compare_failed = lasting(NVME_SCT_MEDIA, NVME_SC_COMPARE_FAILED);

inline constexpr Status path_error = of_type(NVME_SCT_PATH, NVME_SC_ANA_INTERNAL_PATH_ERROR);
inline constexpr Status ana_persistent_loss = of_type(NVME_SCT_PATH, NVME_SC_ANA_PERSISTENT_LOSS);
inline constexpr Status ana_inaccessible = of_type(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE);

/// "invalid field (0x002)". A command-specific code is read as a Fabrics command's.
std::string describe(Status status);

}  // namespace nvmeofd::spec::status
