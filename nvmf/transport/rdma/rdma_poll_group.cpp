#include "nvmf/transport/rdma/rdma_poll_group.hpp"

#include <algorithm>

#include "nvmf/transport/rdma/connection_path.hpp"

namespace nvmeofd::transport {

RdmaPollGroup::RdmaPollGroup(target::PollGroup& poll_group, Poller& listener)
    : poller_(poll_group.poller()),
      listener_(listener),
      poll_group_(poll_group),
      quiet_check_(poller_, [this] { check_quiet(); }) {
    poller_.add(*this);
}

RdmaPollGroup::~RdmaPollGroup() {
    NVMEOFD_ASSERT(!connections_.empty() || poll_group_.memory().pool().all_returned());
    poller_.remove(*this);
}

bool RdmaPollGroup::poll() {
    bool worked = false;
    for (const auto& device : device_pollers_) worked |= device->reap();
    worked |= poll_group_.run();
    if (due.empty()) return worked;
    due.consume([](target::Queue& queue) { Connection::of(queue).flush(); });
    return true;
}

void RdmaPollGroup::arm() {
    for (const auto& device : device_pollers_) device->arm_cqs();
}

void RdmaPollGroup::empty_completion_queue(const Connection& connection) {
    device_poller(connection.setup().device).empty(*connection.setup().completions);
}

/// After a halt only the listener may change the device's queues, and a reset would change them too.
void RdmaPollGroup::reset_queue_pair(const Connection& connection) {
    DevicePoller& home = device_poller(connection.setup().device);
    if (home.halted() || connection.queue_pair()->reset()) return;
    home.halt();
    tell_owner(&GroupOwner::halted, home.device());
}

DevicePoller& RdmaPollGroup::device_poller(DeviceNumber device) {
    return **std::ranges::find(device_pollers_, device, &DevicePoller::device);
}

void RdmaPollGroup::add_device_poller(const DevicePollerSetup& setup) {
    device_pollers_.push_back(std::make_unique<DevicePoller>(poller_, setup));
}

void RdmaPollGroup::drop_device_poller(DeviceNumber device) {
    device_pollers_.erase(std::ranges::find(device_pollers_, device, &DevicePoller::device));
}

void RdmaPollGroup::set_region_keys(size_t index, const std::map<DeviceNumber, uint32_t>& keys) {
    for (const auto& [device, key] : keys) device_poller(device).keys().regions.at(index) = key;
}

void RdmaPollGroup::adopt(const ConnectionSetup& setup) {
    DevicePoller& home = device_poller(setup.device);
    const ConnectionNumber number = setup.origin.id;
    auto& connection = connections_[number];
    connection =
        std::make_unique<Connection>(*this, setup, home.ring_for(setup, poll_group_.engine()), home.keys());
    home.add(*connection);
    connection->flush();
    if (connection->open()) tell_owner(&GroupOwner::adopted, number);
}

/// The next queue pair may get the same number, but is adopted only after this.
void RdmaPollGroup::destroyed(ConnectionNumber number) {
    Connection& gone = connection(number);
    empty_completion_queue(gone);
    device_poller(gone.setup().device).remove(gone);
    const bool depleted = gone.ring().is_shared() && gone.ring().depleted();
    gone.destroyed();
    tell_owner(&GroupOwner::forgotten, number, depleted);
}

/// Posted as a message, because the connection may still be in one of this turn's lists.
void RdmaPollGroup::remove_later(const Connection& connection) {
    poller_.post([this, number = connection.setup().origin.id] {
        connections_.erase(number);
        if (idle_ && connections_.empty()) std::exchange(idle_, {})();
    });
}

void RdmaPollGroup::quiesce(std::function<void()> quiet) {
    for (const auto& [number, connection] : connections_) connection->quiesce();
    quiet_ = std::move(quiet);
    check_quiet();
}

void RdmaPollGroup::check_quiet() {
    const auto busy = [](const auto& entry) { return entry.second->open() && !entry.second->quiet(); };
    if (std::ranges::any_of(connections_, busy)) return quiet_check_.start(std::chrono::milliseconds(1));
    std::exchange(quiet_, {})();
}

void RdmaPollGroup::when_idle(std::function<void()> idle) {
    poll_group_.memory().stop_shrinking();
    if (connections_.empty()) return idle();
    idle_ = std::move(idle);
}

}  // namespace nvmeofd::transport
