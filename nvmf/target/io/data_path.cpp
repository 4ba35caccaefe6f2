#include "nvmf/target/io/data_path.hpp"

#include "nvmf/target/io/queue_path.hpp"

namespace nvmeofd::target {

Progress steps::wait_at_gate(Request& request) {
    request.at_gate = Request::AtGate::waiting;
    const bool inside = request.host_channel->ns.gate.wait(
        request.ticket, [&request, &poller = request.queue->poll_group().poller()] {
            poller.post([&request] {
                request.at_gate = Request::AtGate::inside;
                proceed(request);
            });
        });
    if (inside) request.at_gate = Request::AtGate::inside;
    return {inside};
}

void steps::read_after_wait(Request& request) {
    use_buffer(request);
    if (request.host_channel->ns.disk_places.wait_for_place(request)) submit_to_disk(request);
}

void steps::buffer_after_wait(Request& request) {
    request.then = read_after_wait;
    if (request.queue->poll_group().buffers().take(request, *request.quota, request.offered))
        read_after_wait(request);
}

void steps::gate_fetched_write(Request& request) {
    NamespaceChannel& ns = request.host_channel->ns;
    request.transfer = 0;
    use_buffer(request);
    if (!pass_gate(request, ns)) return resume_with(request, write_after_wait);
    write_to_disk(request, *request.queue, ns);
}

void steps::fetch_after_wait(Request& request) {
    request.then = gate_fetched_write;
    fetch_data(request, request.offered);
}

void steps::throttle_after_wait(Request& request) {
    request.then = write_after_wait;
    if (request.host_channel->ns.throttle.admit(request, request.length)) write_after_wait(request);
}

void steps::write_after_wait(Request& request) {
    write_to_disk(request, *request.queue, request.host_channel->ns);
}

void steps::answer_write_within_limit(Request& request) {
    request.traffic->bytes += request.length;
    request.then = [](Request& written) { finish(written, status::success); };
    if (delay_answer(request, request.length)) finish(request, status::success);
}

void start_read(Request& request, const Route& route) {
    steps::begin_read(request, *request.queue, route);
}

void start_write(Request& request, const Route& route) {
    steps::begin_write(request, *request.queue, route);
}

Progress enter_gate(Request& request) {
    return steps::pass_gate(request, request.host_channel->ns);
}

void leave_gate(Request& request) {
    if (std::exchange(request.at_gate, Request::AtGate::no) != Request::AtGate::inside) return;
    request.host_channel->ns.gate.leave(request.ticket);
}

Progress delay_answer(Request& request, uint64_t bytes) {
    leave_gate(request);
    HostChannel& channel = *request.host_channel;
    // Their waits have been cancelled already, and a new one would hold up the closing.
    if (request.queue->closed() || channel.ns.outdated) return at_once;
    return channel.answer_throttle.admit(request, bytes);
}

Progress perform(Request& request) {
    if (request.host_channel->ns.disk_places.wait_for_place(request)) submit_to_disk(request);
    return later;
}

void submit_to_disk(Request& request) {
    NamespaceChannel& ns = request.host_channel->ns;
    if (request.queue->changed_since(request)) request.status = check_access_again(request);
    if (!request.status) return steps::send_to_disk(request, ns);

    // The failure is completed through the engine, because a running coroutine cannot be destroyed.
    ns.disk_places.enter();
    ns.poll_group.engine().complete(request, storage::Outcome::failed);
}

void proceed(Request& request) {
    if (request.queue->closed()) return abandon(request, status::aborted_with_queue);
    request.then(request);
}

void finish(Request& request, Status status) {
    PollGroup& poll_group = request.queue->poll_group();
    if (status) {
        status = unless_stale(request, status);
        note_failure(request, status);
    }
    if (status || request.command.sends_data()) request.transfer = 0;
    if (!request.transfer) poll_group.release(request);
    if (request.host_channel) {
        leave_gate(request);
        steps::leave_namespace(request, *request.host_channel, poll_group.poller().now());
    }
    request.task = nullptr;
    request.status = status::success;
    if (std::exchange(request.unanswered, false)) return request.queue->link().discard(request);
    request.queue->answer(request, status);
}

void abandon(Request& request, Status status) {
    if (!request.task) return finish(request, status);
    request.status = status;
    std::coroutine_handle<>(request.task).destroy();
}

bool cancel(Request& request, Status status) {
    if (request.wait_hook.is_linked()) {
        request.wait_hook.unlink();
    } else if (request.at_gate == Request::AtGate::waiting &&
               request.host_channel->ns.gate.give_up(request.ticket)) {
        request.at_gate = Request::AtGate::no;
    } else {
        return false;
    }
    abandon(request, status);
    return true;
}

}  // namespace nvmeofd::target
