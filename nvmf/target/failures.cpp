#include "nvmf/target/failures.hpp"

#include <algorithm>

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
    NamespaceChannel& ns = request.host_channel->ns;
    const Namespace& shared = *ns.shared;
    if (!ns.failure_reports.allows(ns.poll_group.poller().now())) return;

    constexpr std::array names{"read", "write", "flush", "discard", "zeroing", "copy"};
    log::error("subsystem {} namespace {}: {} of {} at byte {} failed: {}", quote(shared.subsystem),
               shared.nsid, names.at(static_cast<size_t>(request.operation)), format_bytes(request.length),
               request.offset, request.error ? errno_text(request.error) : status::describe(status));
    if (const auto& failed = ns.poll_group.target().disk_failed())
        failed(shared.subsystem, shared.nsid, request.outcome);
}

/// Statuses that are normal results or path redirections. They are not counted or logged as errors.
bool is_expected(Status status) {
    constexpr std::array expected{status::compare_failed,       status::fused_failed,
                                  status::reservation_conflict, status::ana_inaccessible,
                                  status::aborted_with_queue,   status::ana_persistent_loss};
    return std::ranges::find(expected, status) != expected.end();
}

}  // namespace

Status status_of_operation(Request& request) {
    using storage::Outcome;
    if (request.status) return request.status;  // it never reached the disk
    if (request.outcome == Outcome::unsupported && request.operation == storage::Operation::copy)
        return status::success;

    storage::Disk& disk = *request.host_channel->ns.disk;
    const bool failed = request.outcome > Outcome::zeroes;
    if (failed && request.operation == storage::Operation::flush) disk.mark_flush_failed();
    if (!failed) return disk.flush_failed() ? status::write_fault : status::success;

    const Status failure = status_of(request.outcome, request.operation);
    request.host_channel->activity.media_errors +=
        failure == status::read_error || failure == status::write_fault;
    report_disk_failure(request, failure);
    return failure;
}

Status check_access_again(Request& request) {
    const Route route = request.queue->route(request.command.nsid);
    if (route.host_channel != request.host_channel) return status::path_error;
    if (request.operation == storage::Operation::flush) {
        // A reader with FUA flushes too, and a reservation may allow it to read and no more.
        return request.command.opcode == nvme_cmd_flush ? route.flush_status : route.read_status;
    }
    const bool copying = request.operation == storage::Operation::copy;
    const uint64_t offset = copying ? std::max(request.offset, request.source_offset) : request.offset;
    if (offset + request.length > route.blocks << route.block_shift) return status::lba_out_of_range;
    return request.operation == storage::Operation::read ? route.read_status : route.write_status;
}

Status unless_stale(const Request& request, Status failure) {
    if (!request.host_channel ||
        (failure != status::reservation_conflict && failure != status::write_protected))
        return failure;
    const auto view = request.queue->view(request.command.nsid);
    return view && view->record_is_stale() ? status::path_error : failure;
}

void note_failure(Request& request, Status status) {
    const uint16_t blamed = std::exchange(request.blamed_byte, 0xffff);
    if (is_expected(status)) return;
    if (request.host_channel) ++request.traffic->errors;

    Controller* const controller = request.queue->controller();
    if (!controller) return;
    const spec::Command& command = request.command;
    const bool has_blocks = request.host_channel && !request.queue->admin() && command.opcode != nvme_cmd_dsm;
    controller->errors.add({.sqid = request.queue->origin().queue_id,
                            .cmdid = command.id,
                            .status_field = static_cast<uint16_t>(status << 1),
                            .parm_error_location = blamed,
                            .lba = has_blocks ? command.first_block() : 0,
                            .nsid = command.is_fabrics() ? 0 : command.nsid,
                            .trtype = request.queue->traits().type});
}

}  // namespace nvmeofd::target
