#include "nvmf/spec/status.hpp"

#include <fmt/format.h>

#include <initializer_list>
#include <utility>

namespace nvmeofd::spec::status {

std::string describe(Status status) {
    static const std::initializer_list<std::pair<Status, const char*>> names{
        {success, "success"},
        {invalid_opcode, "invalid opcode"},
        {invalid_field, "invalid field"},
        {invalid_namespace, "invalid namespace"},
        {sequence_error, "command sequence error"},
        {sgl_segment_invalid, "invalid SGL segment"},
        {sgl_count_invalid, "too many SGL descriptors"},
        {sgl_length_invalid, "invalid data length"},
        {sgl_type_invalid, "invalid SGL type"},
        {sgl_offset_invalid, "invalid SGL offset"},
        {atomic_unit_exceeded, "atomic write unit exceeded"},
        {fused_missing, "missing fused command"},
        {fused_failed, "failed fused command"},
        {write_protected, "namespace is write protected"},
        {lba_out_of_range, "block address out of range"},
        {reservation_conflict, "reservation conflict"},
        {internal_error, "internal error"},
        {abort_requested, "aborted on request"},
        {aborted_with_queue, "aborted with its queue"},
        {capacity_exceeded, "capacity exceeded"},
        {transient_transport_error, "transient transport error"},
        {of_type(NVME_SCT_GENERIC, NVME_SC_NS_NOT_READY), "namespace not ready"},
        {invalid_log_page, "invalid log page"},
        {connect_format, "incompatible format"},
        {connect_busy, "controller busy"},
        {connect_invalid, "invalid Connect parameters"},
        {connect_invalid_host, "host not allowed"},
        {authentication_required, "authentication required"},
        {write_fault, "write fault"},
        {read_error, "unrecovered read error"},
        {compare_failed, "compare failure"},
        {path_error, "internal path error"},
        {ana_persistent_loss, "path lost for good"},
        {ana_inaccessible, "inaccessible on this path"},
        {of_type(NVME_SCT_PATH, NVME_SC_ANA_TRANSITION), "path in transition"},
    };
    const char* name = "error";
    for (const auto& [known, text] : names) {
        if (code_of(known) == code_of(status)) name = text;
    }
    return fmt::format("{} (0x{:03x})", name, code_of(status));
}

}  // namespace nvmeofd::spec::status
