#include "nvmf/target/io/drains.hpp"

#include <algorithm>

#include "nvmf/target/queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

constexpr std::chrono::microseconds first_drain_check{100};
constexpr std::chrono::milliseconds slowest_drain_check{100};

/// Whatever modifies a disk or a record does so inside the gate.
bool is_modifying(const Request& request) {
    return request.at_gate == Request::AtGate::inside && !request.wait_hook.is_linked();
}

template <class T>
bool matches(const std::optional<T>& wanted, const T& value) {
    return !wanted || *wanted == value;
}

bool is_in_scope(const Request& request, const DrainScope& scope) {
    const Controller& controller = *request.queue->controller();
    return matches(scope.nsid, request.host_channel->ns.shared->nsid) &&
           matches(scope.host, controller.host.nqn) && matches(scope.port, controller.port);
}

}  // namespace

Drains::Drains(PollGroup& poll_group)
    : poll_group_(poll_group), checking_(poll_group.poller(), [this] { check(); }) {}

void Drains::start(const DrainScope& scope, std::function<void()> done) {
    std::vector<Write> writes;
    const auto note = [&](const Request& request) {
        if (!is_modifying(request) || !is_in_scope(request, scope)) return;
        const Queue& queue = *request.queue;
        if (queue.subsystem()->has_withdrawn(*queue.controller(), request.host_channel->ns))
            writes.push_back({queue.origin().id, &request, request.generation, request.arrived});
    };
    for (const auto& [nqn, channels] : poll_group_.subsystems()) {
        if (matches(scope.subsystem, nqn)) channels.for_each_request(note);
    }
    if (writes.empty()) return done();
    drains_.push_back({std::move(writes), std::move(done)});
    delay_ = first_drain_check;
    checking_.start(delay_);
}

bool Drains::has_ended(const Write& write) const {
    const auto queue = poll_group_.queues().find(write.queue);
    if (queue == poll_group_.queues().end() || !std::ranges::count(queue->second->requests(), write.request))
        return true;
    const Request& request = *write.request;
    return !is_modifying(request) || request.generation != write.generation ||
           request.arrived != write.arrived;
}

void Drains::check() {
    drains_.remove_if([this](Drain& drain) {
        std::erase_if(drain.writes, [this](const Write& write) { return has_ended(write); });
        if (drain.writes.empty()) drain.done();
        return drain.writes.empty();
    });
    if (drains_.empty()) return;
    delay_ = std::min<Duration>(2 * delay_, slowest_drain_check);
    checking_.start(delay_);
}

}  // namespace nvmeofd::target
