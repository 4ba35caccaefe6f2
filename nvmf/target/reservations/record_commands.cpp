#include "core/error.hpp"
#include "core/text.hpp"
#include "nvmf/target/commands.hpp"
#include "nvmf/target/io/data_path.hpp"
#include "nvmf/target/subsystem.hpp"

// The commands that change or report a namespace's record.
namespace nvmeofd::target {
namespace {

/// Whether the namespace that the request was admitted to is still there for it, with the same disk.
Status check_still_there(const Request& request, const std::optional<NamespaceView>& view) {
    const NamespaceChannel& ns = request.host_channel->ns;
    if (!view || view->listing->shared != ns.shared) return status::path_error;
    if (const Status path = view->path_status()) return path;
    if (view->record_is_stale()) return status::path_error;
    return view->settings().disk == ns.disk ? status::success : status::path_error;
}

Status check_reservations_offered(Request& request) {
    const auto view = request.queue->view(request.command.nsid);
    if (const Status gone = check_still_there(request, view)) return gone;
    return view->settings().reservations ? status::success : blame(request, 0, status::invalid_opcode);
}

void start_saving(Request& request, std::shared_ptr<RecordStore> store, const NamespaceRecord& record,
                  bool& saved) {
    run_on_worker(request,
                  [store = std::move(store), &record, &saved, &shared = *request.host_channel->ns.shared] {
                      try {
                          store->save(record);
                      } catch (const Error& error) {
                          log::error("subsystem {} namespace {}: a host's change was refused: {}",
                                     quote(shared.subsystem), shared.nsid, error.what());
                          saved = false;
                      }
                  });
}

void start_syncing(Request& request, bool& synced) {
    NamespaceChannel& ns = request.host_channel->ns;
    ns.shared->sync(ns.poll_group.target().workers(), ns.disk, [&synced, wake = waker(request)](bool worked) {
        synced = worked;
        wake();
    });
}

RecordEdit edit_reservations(Request& request, NamespaceRecord& record) {
    const uint32_t fields = request.command.cdw10;
    const bool one_key = request.command.opcode == nvme_cmd_resv_release;
    const ReservationCommand command{.opcode = request.command.opcode,
                                     .action = static_cast<uint8_t>(fields & 7),
                                     .ignore_key = (fields & 8) != 0,
                                     .type = static_cast<uint8_t>(fields >> 8),
                                     .persistence = static_cast<uint8_t>(fields >> 30),
                                     .current_key = payload_as<uint64_t>(request, 0),
                                     .other_key = one_key ? 0 : payload_as<uint64_t>(request, 1)};
    ReservationResult result = execute(record.reservations, request.queue->controller()->host, command);
    if (result.status == status::invalid_field) blame(request, dword(10));
    return {.status = result.status,
            .notices = std::move(result.notices),
            .drain = command.opcode == nvme_cmd_resv_acquire &&
                     command.action == NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT};
}

template <class Entry>
Entry report_entry(const Subsystem& subsystem, const Registrant& registrant) {
    Entry entry{};
    entry.cntlid = subsystem.controller_of(registrant.host);
    entry.rcsts = registrant.holder;
    entry.rkey = registrant.key;
    std::memcpy(&entry.hostid, registrant.host.id.data(), sizeof entry.hostid);  // the short form has half
    return entry;
}

}  // namespace

CommandTask edit_record(Request& request, uint32_t payload_bytes, Editor edit) {
    if (const Status wrong = expect_data(request, payload_bytes)) co_return wrong;
    if (payload_bytes) co_await receive(request, payload_bytes);
    request.ticket.cover_record();
    co_await enter_gate(request);

    Subsystem& subsystem = *request.queue->subsystem();
    const std::optional<NamespaceView> view = request.queue->view(request.command.nsid);
    if (const Status gone = check_still_there(request, view)) co_return gone;
    if (view->granted != Access::read_write) co_return status::write_protected;  // or it could fence writers
    const NamespaceRecord before = subsystem.record(request.command.nsid).value_or(NamespaceRecord{});
    NamespaceRecord record = before;
    const RecordEdit done = edit(request, record);
    if (done.status) co_return done.status;
    request.queue->poll_group().release(request);  // the waits below may be long

    bool worked = true;
    if (record != before && view->settings().store) {
        start_saving(request, view->settings().store, record, worked);
        co_await later;
    }
    if (!worked) co_return view->record_is_stale() ? status::path_error : status::internal_error;
    if (record != before && !subsystem.publish(*view->listing->shared, record, done.notices))
        co_return status::path_error;
    leave_gate(request);

    // Writes that enter the gate after us see the new record; we wait for those that came before.
    if (done.drain) {
        request.ticket.cover_everything();
        co_await enter_gate(request);
        leave_gate(request);
    }
    if (done.flush) {
        start_syncing(request, worked);
        co_await later;
    }
    co_return worked ? status::success : status::write_fault;
}

void change_reservation(Request& request, const Route& /*route*/) {
    if (const Status refusal = check_reservations_offered(request)) return finish(request, refusal);
    edit_record(request, request.command.opcode == nvme_cmd_resv_release ? 8 : 16, edit_reservations);
}

void report_reservations(Request& request, const Route& /*route*/) {
    if (const Status refusal = check_reservations_offered(request)) return finish(request, refusal);
    if (const Status wrong = expect_data(request, (uint64_t{request.command.cdw10} + 1) * 4))
        return finish(request, wrong);

    const Subsystem& subsystem = *request.queue->subsystem();
    const Reservations state =
        subsystem.record(request.command.nsid).value_or(NamespaceRecord{}).reservations;
    const bool extended = request.command.cdw11 & 1;
    nvme_resv_status header{};
    header.gen = state.generation;
    header.rtype = state.type;
    header.regctl[0] = state.registrants.size() & 0xff;
    header.regctl[1] = state.registrants.size() >> 8;
    header.ptpls = state.persist;

    std::vector<std::byte> report = bytes_of(header);
    report.resize(extended ? 64 : 24);
    for (const Registrant& registrant : state.registrants) {
        if (extended) {
            append(report, report_entry<nvme_registered_ctrl_ext>(subsystem, registrant));
        } else {
            append(report, report_entry<nvme_registered_ctrl>(subsystem, registrant));
        }
    }
    reply(request, std::move(report));
}

}  // namespace nvmeofd::target
