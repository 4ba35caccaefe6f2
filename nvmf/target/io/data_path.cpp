#include "nvmf/target/data_path.hpp"

#include "nvmf/target/queue_path.hpp"

namespace nvmeofd::target {

Progress steps::wait_at_gate(Request& request) {
    request.at_gate = Request::AtGate::waiting;
    request.lane->attachment.gate.wait(request.ticket, [&request, &poller = request.queue->shard().poller()] {
        poller.post([&request] {
            request.at_gate = Request::AtGate::inside;
            proceed(request);
        });
    });
    return later;
}

void start_read(Request& request, const Route& route) {
    steps::begin_read(request, route);
}

void start_write(Request& request, const Route& route) {
    steps::begin_write(request, route);
}

Progress enter_gate(Request& request) {
    return steps::pass_gate(request);
}

void leave_gate(Request& request) {
    if (std::exchange(request.at_gate, Request::AtGate::no) != Request::AtGate::inside) return;
    request.lane->attachment.gate.leave(request.ticket);
}

Progress perform(Request& request) {
    if (request.lane->attachment.disk_places.wait_for_place(request)) submit_to_disk(request);
    return later;
}

void submit_to_disk(Request& request) {
    Attachment& attachment = request.lane->attachment;
    if (request.queue->changed_since(request)) request.status = check_access_again(request);
    if (!request.status) return steps::send_to_disk(request, attachment);

    // Through the engine, as a routine cannot be ended from within its own call.
    attachment.disk_places.enter();
    attachment.shard.engine().complete(request, storage::Outcome::failed);
}

void proceed(Request& request) {
    steps::go_on(request);
}

void finish(Request& request, Status status) {
    Shard& shard = request.queue->shard();
    if (status) {
        status = unless_stale(request, status);
        note_failure(request, status);
    }
    if (status || request.command.sends_data()) request.transfer = 0;
    if (!request.transfer) shard.release(request);
    if (request.lane) {
        leave_gate(request);
        steps::leave_namespace(request, shard.poller().now());
    }
    request.routine = nullptr;
    request.status = status::success;
    request.queue->stamp(request, status);
    shard.answers().push(request);
}

void abandon(Request& request, Status status) {
    if (!request.routine) return finish(request, status);
    request.status = status;
    std::coroutine_handle<>(request.routine).destroy();
}

bool cancel(Request& request, Status status) {
    if (request.wait_hook.is_linked()) {
        request.wait_hook.unlink();
    } else if (request.at_gate == Request::AtGate::waiting &&
               request.lane->attachment.gate.give_up(request.ticket)) {
        request.at_gate = Request::AtGate::no;
    } else {
        return false;
    }
    abandon(request, status);
    return true;
}

}  // namespace nvmeofd::target
