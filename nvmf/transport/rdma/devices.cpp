#include "nvmf/transport/devices.hpp"

namespace nvmeofd::transport {
namespace {

constexpr std::chrono::seconds roll_call_period{2};

}  // namespace

Devices::Open Devices::of(const rdma::ConnectionId& id) {
    for (const auto& [number, entry] : devices_) {
        if (entry.device->context() == id.verbs()) return {number, entry.device};
    }
    const auto device = std::make_shared<rdma::Device>(id, provider_);
    const DeviceNumber number = ++opened_;
    auto events =
        std::make_unique<Watch>(poller_, device->event_descriptor(), [this, number] { read_events(number); });
    devices_[number] = {device, std::move(events)};
    log::info("using RDMA device {} through the {} provider", device->name(),
              rdma::to_string(device->provider()));
    if (device->is_in_sysfs()) roll_call_.start(roll_call_period);
    return {number, device};
}

void Devices::note_removal(DeviceNumber number) {
    if (contains(number)) devices_[number].device->note_removal();
}

/// For a removal that no event has told us of.
void Devices::call_roll() {
    for (const DeviceNumber number : numbers()) {
        if (!devices_[number].device->has_left_sysfs()) continue;
        note_removal(number);
        happened_(number, {.type = IBV_EVENT_DEVICE_FATAL});
    }
    if (!devices_.empty()) roll_call_.start(roll_call_period);
}

std::vector<DeviceNumber> Devices::numbers() const {
    std::vector<DeviceNumber> all;
    all.reserve(devices_.size());
    for (const auto& [number, entry] : devices_) all.push_back(number);
    return all;
}

/// An event may lead to forget(), so the device is looked up for each.
void Devices::read_events(DeviceNumber number) {
    while (contains(number)) {
        const std::optional<rdma::DeviceEvent> event = devices_[number].device->next_event();
        if (!event) return;
        happened_(number, *event);
    }
}

}  // namespace nvmeofd::transport
