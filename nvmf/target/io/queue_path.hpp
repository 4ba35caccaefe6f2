#pragma once

#include "nvmf/target/failures.hpp"
#include "nvmf/target/io/data_path.hpp"

// The fast path of a Read or Write that does not wait. It is inline, so that the compiler optimises a
// transport's whole turn together. The other cases call into data_path.cpp.
namespace nvmeofd::target {
namespace steps {

using storage::Operation;
using storage::Outcome;

// A step is passed what its caller has at hand. After a wait it is resumed by one of these, which look that
// up again.
void buffer_after_wait(Request& request);
void read_after_wait(Request& request);  ///< checks its access again
void fetch_after_wait(Request& request);
void gate_fetched_write(Request& request);
void throttle_after_wait(Request& request);
void write_after_wait(Request& request);
void answer_write_within_limit(Request& request);

[[gnu::always_inline]] inline void resume_with(Request& request, void (*step)(Request&)) {
    request.then = step;
}

[[gnu::always_inline]] inline void send_to_disk(Request& request, NamespaceChannel& ns) {
    ns.disk_places.enter();
    ns.channel->submit(request);
}

[[gnu::always_inline]] inline void use_buffer(Request& request) {
    const Buffer& buffer = *request.buffer;
    request.data = buffer.data;
    request.memory = buffer.key;
}

[[gnu::always_inline]] inline void write_to_disk(Request& request, const Queue& queue, NamespaceChannel& ns) {
    if (!ns.disk_places.wait_for_place(request)) return;
    if (queue.changed_since(request)) [[unlikely]] {
        return submit_to_disk(request);
    }
    send_to_disk(request, ns);
}

Progress wait_at_gate(Request& request);

[[gnu::always_inline]] inline Progress pass_gate(Request& request, NamespaceChannel& ns) {
    if (!ns.gate.try_enter(request.ticket)) [[unlikely]] {
        return wait_at_gate(request);
    }
    request.at_gate = Request::AtGate::inside;
    return at_once;
}

[[gnu::always_inline]] inline void begin_read(Request& request, Queue& queue, const Route& route) {
    HostChannel& channel = *route.host_channel;
    if (const Status wrong = locate_transfer(request, route)) [[unlikely]] {
        return finish(request, wrong);
    }
    const auto bytes = static_cast<uint32_t>(request.length);
    request.operation = Operation::read;
    request.durable = false;
    NamespaceChannel& ns = channel.ns;
    if (!channel.throttle.admit(request, bytes)) return resume_with(request, buffer_after_wait);
    if (!queue.poll_group().buffers().take(request, channel.quota, bytes))
        return resume_with(request, read_after_wait);
    use_buffer(request);
    if (ns.disk_places.wait_for_place(request)) send_to_disk(request, ns);
}

[[gnu::always_inline]] inline void begin_write(Request& request, Queue& queue, const Route& route) {
    HostChannel& channel = *route.host_channel;
    if (const Status wrong = locate_transfer(request, route)) [[unlikely]] {
        return finish(request, wrong);
    }
    const auto bytes = static_cast<uint32_t>(request.length);
    request.operation = Operation::write;
    request.durable = request.command.cdw12 & spec::force_unit_access;
    request.ticket.cover(request.offset, request.length);
    NamespaceChannel& ns = channel.ns;
    if (!request.capsule_data) {
        if (!channel.throttle.admit(request, bytes)) return resume_with(request, fetch_after_wait);
        request.then = gate_fetched_write;
        if (queue.poll_group().buffers().take(request, channel.quota, bytes)) queue.fetch(request, bytes);
        return;
    }
    request.data = request.capsule_data;
    request.memory = request.capsule_memory;
    if (!pass_gate(request, ns)) return resume_with(request, throttle_after_wait);
    if (!ns.throttle.admit(request, bytes)) return resume_with(request, write_after_wait);
    write_to_disk(request, queue, ns);
}

[[gnu::always_inline]] inline void leave_namespace(Request& request, HostChannel& channel, Time now) {
    request.traffic->count(now - request.arrived);
    request.host_channel = nullptr;
    --channel.running;
}

[[gnu::always_inline]] inline void back_from_disk(Request& request, PollGroup& poll_group, Time now) {
    HostChannel& channel = *request.host_channel;
    NamespaceChannel& ns = channel.ns;
    ns.disk_places.leave();
    if (request.outcome > Outcome::zeroes || request.durable) [[unlikely]] {
        if (const Status failure = status_of_operation(request)) return abandon(request, failure);
    }
    if (request.task) [[unlikely]] {
        return proceed(request);
    }

    // The rest is finish(), for a Read or Write that has succeeded.
    if (request.operation == Operation::read) {
        request.transfer = request.offered;
        if (request.outcome == Outcome::zeroes) poll_group.buffers().give_back(request);
    } else {
        request.at_gate = Request::AtGate::no;
        ns.gate.leave(request.ticket);
        poll_group.release(request);
        if (channel.answer_throttle.is_limited() && request.capsule_data) [[unlikely]] {
            return answer_write_within_limit(request);
        }
    }
    request.traffic->bytes += request.length;
    leave_namespace(request, channel, now);
    request.queue->answer(request, status::success);
}

}  // namespace steps

[[gnu::always_inline]] inline void Queue::submit(Request& request) {
    arrive(request);
    const spec::Command& command = request.command;
    if (command.nsid < fast_routes_ && routes_generation_ == *generation_) [[likely]] {
        const Route& route = routes_[command.nsid];
        if (command.opcode == nvme_cmd_read && command.flags == spec::psdt_sgl && !route.read_status &&
            !(command.cdw12 & spec::force_unit_access)) {
            admit(request, route, &Activity::reads);
            return steps::begin_read(request, *this, route);
        }
        if (command.opcode == nvme_cmd_write && command.flags == spec::psdt_sgl && !route.write_status)
            [[likely]] {
            admit(request, route, &Activity::writes);
            return steps::begin_write(request, *this, route);
        }
    }
    dispatch(request);
}

[[gnu::always_inline]] inline bool PollGroup::run() {
    bool worked = buffers_.serve();
    memory_.grow_if_short();
    if (congested_.begin() != congested_.end()) [[unlikely]] {  // Boost's empty() makes two tests
        worked |= serve_semaphores();
    }
    worked |= engine_.poll();
    if (engine_.finished().empty()) return worked;

    const Time now = poller_.now();
    // Not consume(), whose callback the compiler would keep as one function for both transports.
    for (storage::Io* io = engine_.finished().take_all(); io;)
        steps::back_from_disk(static_cast<Request&>(*std::exchange(io, io->next)), *this, now);
    return true;
}

}  // namespace nvmeofd::target
