#pragma once

#include "nvmf/target/data_path.hpp"
#include "nvmf/target/failures.hpp"

// What a Read or Write passes through when nothing makes it wait. Inline, so that the compiler sees
// a transport's turn whole; whatever is unusual leaves through a call into data_path.cpp.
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

/// Goes on with `step`, now or after the wait.
template <void (*step)(Request&)>
[[gnu::always_inline]] inline void after(Progress progress, Request& request) {
    if (progress) [[likely]] {
        return step(request);
    }
    request.then = step;
}

[[gnu::always_inline]] inline void send_to_disk(Request& request, Attachment& attachment) {
    attachment.disk_places.enter();
    attachment.channel->submit(request);
}

[[gnu::always_inline]] inline void read_from_disk(Request& request) {
    request.data = request.buffer->data;
    request.memory = request.buffer->key;
    Attachment& attachment = request.lane->attachment;
    if (attachment.disk_places.wait_for_place(request)) send_to_disk(request, attachment);
}

[[gnu::always_inline]] inline void buffer_for_read(Request& request) {
    after<read_from_disk>(request.queue->shard().buffers().take(request, request.offered), request);
}

[[gnu::always_inline]] inline void write_to_disk(Request& request) {
    Attachment& attachment = request.lane->attachment;
    if (!attachment.disk_places.wait_for_place(request)) return;
    if (request.queue->changed_since(request)) [[unlikely]] {
        return submit_to_disk(request);
    }
    send_to_disk(request, attachment);
}

[[gnu::always_inline]] inline void throttle_in_gate(Request& request) {
    after<write_to_disk>(request.lane->attachment.throttle.admit(request, request.length), request);
}

Progress wait_at_gate(Request& request);

[[gnu::always_inline]] inline Progress pass_gate(Request& request) {
    if (!request.lane->attachment.gate.try_enter(request.ticket)) [[unlikely]] {
        return wait_at_gate(request);
    }
    request.at_gate = Request::AtGate::inside;
    return at_once;
}

inline void gate_fetched_write(Request& request) {
    request.transfer = 0;
    request.data = request.buffer->data;
    request.memory = request.buffer->key;
    after<write_to_disk>(pass_gate(request), request);
}

[[gnu::always_inline]] inline void fetch_for_write(Request& request) {
    request.then = gate_fetched_write;
    request.queue->shard().buffers().fetch(request, request.offered);
}

[[gnu::always_inline]] inline void begin_read(Request& request, const Route& route) {
    if (const Status wrong = locate_transfer(request, route)) [[unlikely]] {
        return finish(request, wrong);
    }
    request.operation = Operation::read;
    request.durable = false;
    after<buffer_for_read>(route.lane->attachment.throttle.admit(request, request.length), request);
}

[[gnu::always_inline]] inline void begin_write(Request& request, const Route& route) {
    if (const Status wrong = locate_transfer(request, route)) [[unlikely]] {
        return finish(request, wrong);
    }
    request.operation = Operation::write;
    request.durable = request.command.cdw12 & spec::force_unit_access;
    request.ticket.cover(request.offset, request.length);
    if (!request.capsule_data) {
        return after<fetch_for_write>(route.lane->attachment.throttle.admit(request, request.length),
                                      request);
    }
    request.data = request.capsule_data;
    request.memory = request.capsule_memory;
    after<throttle_in_gate>(pass_gate(request), request);
}

[[gnu::always_inline]] inline void leave_namespace(Request& request, Time now) {
    request.traffic->count(now - request.arrived);
    --std::exchange(request.lane, nullptr)->running;
}

/// finish(), for a Read or Write that has succeeded.
[[gnu::always_inline]] inline void finish_transfer(Request& request, Shard& shard, Time now) {
    if (request.operation == Operation::read) {
        request.transfer = request.offered;
        if (request.outcome == Outcome::zeroes) shard.buffers().give_back(request);
    } else {
        request.at_gate = Request::AtGate::no;
        request.lane->attachment.gate.leave(request.ticket);
        shard.release(request);
    }
    request.traffic->bytes += request.length;
    leave_namespace(request, now);
    request.queue->stamp(request, status::success);
    shard.answers().push(request);
}

[[gnu::always_inline]] inline void back_from_disk(Request& request, Shard& shard, Time now) {
    request.lane->attachment.disk_places.leave();
    if (request.outcome > Outcome::zeroes || request.durable) [[unlikely]] {
        if (const Status failure = status_of_operation(request)) return abandon(request, failure);
    }
    if (request.routine) [[unlikely]] {
        return proceed(request);
    }
    finish_transfer(request, shard, now);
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

[[gnu::always_inline]] inline bool Shard::run() {
    bool worked = buffers_.serve();
    if (!congested_.empty()) [[unlikely]] {
        worked |= serve_turnstiles();
    }
    worked |= engine_.poll();
    if (engine_.finished().empty()) return worked;

    const Time now = poller_.now();
    engine_.finished().consume(
        [&](storage::Io& io) { steps::back_from_disk(static_cast<Request&>(io), *this, now); });
    return true;
}

}  // namespace nvmeofd::target
