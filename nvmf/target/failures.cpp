#include "nvmf/target/failures.hpp"

#include "core/error.hpp"
#include "core/text.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

/// None has Do Not Retry: the cause may pass, or another path may not have it.
Status status_of(storage::Outcome outcome, storage::Operation operation) {
    switch (outcome) {
    case storage::Outcome::no_space: return status::capacity_exceeded;
    case storage::Outcome::read_only: return status::code_of(status::write_protected);
    case storage::Outcome::gone: return status::path_error;
    default: return operation == storage::Operation::read ? status::read_error : status::write_fault;
    }
}

void report_disk_failure(const Request& request, Status status) {
    Attachment& attachment = request.lane->attachment;
    const Namespace& shared = *attachment.shared;
    if (!attachment.failure_reports.allows(attachment.shard.poller().now())) return;

    constexpr std::array names{"read", "write", "flush", "discard", "zeroing", "copy"};
    log::error("subsystem {} namespace {}: {} of {} at byte {} failed: {}", quote(shared.subsystem),
               shared.nsid, names.at(static_cast<size_t>(request.operation)), format_bytes(request.length),
               request.offset, request.error ? errno_text(request.error) : status::describe(status));
    if (const auto& failed = attachment.shard.target().disk_failed())
        failed(shared.subsystem, shared.nsid, request.outcome);
}

/// Outcomes that a host asked to learn, or that tell it to go elsewhere.
bool is_everyday(Status status) {
    constexpr std::array everyday{status::compare_failed,       status::fused_failed,
                                  status::reservation_conflict, status::ana_inaccessible,
                                  status::aborted_with_queue,   status::ana_persistent_loss};
    return std::ranges::find(everyday, status) != everyday.end();
}

}  // namespace

Status status_of_operation(Request& request) {
    using storage::Outcome;
    if (request.status) return request.status;  // it never reached the disk
    if (request.outcome == Outcome::unsupported && request.operation == storage::Operation::copy)
        return status::success;

    storage::Disk& disk = *request.lane->attachment.disk;
    const bool failed = request.outcome > Outcome::zeroes;
    if (failed && request.operation == storage::Operation::flush) disk.mark_flush_failed();
    if (!failed) return disk.flush_failed() ? status::write_fault : status::success;

    const Status failure = status_of(request.outcome, request.operation);
    request.lane->activity.media_errors += failure == status::read_error || failure == status::write_fault;
    report_disk_failure(request, failure);
    return failure;
}

Status check_access_again(Request& request) {
    const Route route = request.queue->route(request.command.nsid);
    if (route.lane != request.lane) return status::path_error;
    if (request.operation == storage::Operation::flush) {
        // A reader with FUA flushes too, and a reservation may allow it to read and no more.
        return request.command.opcode == nvme_cmd_flush ? route.flush_status : route.read_status;
    }
    if (request.offset + request.length > route.blocks << route.block_shift) return status::lba_out_of_range;
    return request.operation == storage::Operation::read ? route.read_status : route.write_status;
}

Status unless_stale(const Request& request, Status failure) {
    if (!request.lane || (failure != status::reservation_conflict && failure != status::write_protected))
        return failure;
    const auto view = request.queue->subsystem()->view(*request.queue->controller(), request.command.nsid);
    return view && view->record_is_stale() ? status::path_error : failure;
}

void note_failure(Request& request, Status status) {
    const uint16_t blamed = std::exchange(request.blamed_byte, 0xffff);
    if (is_everyday(status)) return;
    if (request.lane) ++request.traffic->errors;

    Controller* const controller = request.queue->controller();
    if (!controller) return;
    const spec::Command& command = request.command;
    const bool has_blocks = request.lane && !request.queue->admin() && command.opcode != nvme_cmd_dsm;
    controller->errors.add({.sqid = request.queue->origin().queue_id,
                            .cmdid = command.id,
                            .status_field = static_cast<uint16_t>(status << 1),
                            .parm_error_location = blamed,
                            .lba = has_blocks ? command.first_block() : 0,
                            .nsid = command.is_fabrics() ? 0 : command.nsid,
                            .trtype = NVMF_TRTYPE_RDMA});
}

}  // namespace nvmeofd::target
