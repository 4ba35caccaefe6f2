#pragma once

#include "nvmf/target/failures.hpp"
#include "nvmf/target/io/data_path.hpp"

// The fast path of a Read or Write that does not wait. It is inline, so that the compiler optimises a
// transport's whole turn together. The other cases call into data_path.cpp.
namespace nvmeofd::target {
namespace steps {

using storage::Operation;
using storage::Outcome;

/// proceed(), inline.
[[gnu::always_inline]] inline void go_on(Request& request) {
    if (request.queue->closed()) [[unlikely]] {
        return abandon(request, status::aborted_with_queue);
    }
    request.then(request);
}

/// Goes on with `step` now, or with `step_after_wait` later.
template <void (*step)(Request&), void (*step_after_wait)(Request&) = step>
[[gnu::always_inline]] inline void after(Progress progress, Request& request) {
    if (progress) [[likely]] {
        return step(request);
    }
    request.then = step_after_wait;
}

[[gnu::always_inline]] inline void send_to_disk(Request& request, NamespaceChannel& ns) {
    ns.disk_places.enter();
    ns.channel->submit(request);
}

[[gnu::always_inline]] inline void use_buffer(Request& request) {
    request.data = request.buffer->data;
    request.memory = request.buffer->key;
}

[[gnu::always_inline]] inline void read_from_disk(Request& request) {
    use_buffer(request);
    NamespaceChannel& ns = request.host_channel->ns;
    if (ns.disk_places.wait_for_place(request)) send_to_disk(request, ns);
}

/// The same steps for a Read that has waited, whose access has to be checked again.
void read_after_wait(Request& request);
void buffer_after_wait(Request& request);

[[gnu::always_inline]] inline void buffer_for_read(Request& request) {
    after<read_from_disk, read_after_wait>(
        request.queue->poll_group().buffers().take(request, request.offered), request);
}

[[gnu::always_inline]] inline void write_to_disk(Request& request) {
    NamespaceChannel& ns = request.host_channel->ns;
    if (!ns.disk_places.wait_for_place(request)) return;
    if (request.queue->changed_since(request)) [[unlikely]] {
        return submit_to_disk(request);
    }
    send_to_disk(request, ns);
}

[[gnu::always_inline]] inline void throttle_in_gate(Request& request) {
    after<write_to_disk>(request.host_channel->ns.throttle.admit(request, request.length), request);
}

Progress wait_at_gate(Request& request);

[[gnu::always_inline]] inline Progress pass_gate(Request& request) {
    if (!request.host_channel->ns.gate.try_enter(request.ticket)) [[unlikely]] {
        return wait_at_gate(request);
    }
    request.at_gate = Request::AtGate::inside;
    return at_once;
}

inline void gate_fetched_write(Request& request) {
    request.transfer = 0;
    use_buffer(request);
    after<write_to_disk>(pass_gate(request), request);
}

[[gnu::always_inline]] inline void fetch_for_write(Request& request) {
    request.then = gate_fetched_write;
    fetch_data(request, request.offered);
}

[[gnu::always_inline]] inline void begin_read(Request& request, const Route& route) {
    if (const Status wrong = locate_transfer(request, route)) [[unlikely]] {
        return finish(request, wrong);
    }
    request.operation = Operation::read;
    request.durable = false;
    after<buffer_for_read, buffer_after_wait>(route.host_channel->ns.throttle.admit(request, request.length),
                                              request);
}

[[gnu::always_inline]] inline void begin_write(Request& request, const Route& route) {
    if (const Status wrong = locate_transfer(request, route)) [[unlikely]] {
        return finish(request, wrong);
    }
    request.operation = Operation::write;
    request.durable = request.command.cdw12 & spec::force_unit_access;
    request.ticket.cover(request.offset, request.length);
    if (!request.capsule_data) {
        return after<fetch_for_write>(route.host_channel->ns.throttle.admit(request, request.length),
                                      request);
    }
    request.data = request.capsule_data;
    request.memory = request.capsule_memory;
    after<throttle_in_gate>(pass_gate(request), request);
}

[[gnu::always_inline]] inline void leave_namespace(Request& request, Time now) {
    request.traffic->count(now - request.arrived);
    --std::exchange(request.host_channel, nullptr)->running;
}

/// finish(), for a Read or Write that has succeeded.
[[gnu::always_inline]] inline void finish_transfer(Request& request, PollGroup& poll_group, Time now) {
    if (request.operation == Operation::read) {
        request.transfer = request.offered;
        if (request.outcome == Outcome::zeroes) poll_group.buffers().give_back(request);
    } else {
        request.at_gate = Request::AtGate::no;
        request.host_channel->ns.gate.leave(request.ticket);
        poll_group.release(request);
    }
    request.traffic->bytes += request.length;
    leave_namespace(request, now);
    request.queue->stamp(request, status::success);
    request.queue->transport().answers.push(request);
}

[[gnu::always_inline]] inline void back_from_disk(Request& request, PollGroup& poll_group, Time now) {
    request.host_channel->ns.disk_places.leave();
    if (request.outcome > Outcome::zeroes || request.durable) [[unlikely]] {
        if (const Status failure = status_of_operation(request)) return abandon(request, failure);
    }
    if (request.task) [[unlikely]] {
        return proceed(request);
    }
    finish_transfer(request, poll_group, now);
}

}  // namespace steps

[[gnu::always_inline]] inline void Queue::submit(Request& request) {
    arrive(request);
    const spec::Command& command = request.command;
    if (command.nsid < fast_routes_ && command.flags == spec::psdt_sgl && routes_generation_ == *generation_)
        [[likely]] {
        const Route& route = routes_[command.nsid];
        if (command.opcode == nvme_cmd_read && !route.read_status &&
            !(command.cdw12 & spec::force_unit_access)) {
            admit(request, route, &Activity::reads);
            return steps::begin_read(request, route);
        }
        if (command.opcode == nvme_cmd_write && !route.write_status) {
            admit(request, route, &Activity::writes);
            return steps::begin_write(request, route);
        }
    }
    dispatch(request);
}

[[gnu::always_inline]] inline bool PollGroup::run() {
    bool worked = buffers_.serve();
    memory_.grow_if_short();
    if (!congested_.empty()) [[unlikely]] {
        worked |= serve_semaphores();
    }
    worked |= engine_.poll();
    if (engine_.finished().empty()) return worked;

    const Time now = poller_.now();
    engine_.finished().consume(
        [&](storage::Io& io) { steps::back_from_disk(static_cast<Request&>(io), *this, now); });
    return true;
}

}  // namespace nvmeofd::target
