#include "nvmf/transport/rdma/devices.hpp"

namespace nvmeofd::transport {
namespace {

constexpr std::chrono::seconds sysfs_check_period{2};

void announce(const rdma::Device& device) {
    log::info("using RDMA device {} through the {} provider", device.name(),
              rdma::to_string(device.provider()));
    log::info("{} has the driver {} and rdma-core {}: {}", device.name(), device.driver().name,
              rdma::to_string(device.driver().rdma_core), rdma::to_string(device.features()));
    if (!device.limits().iwarp) return;
    log::warning(
        "{} uses iWARP, where any host that connects can overwrite the data of other hosts' commands: "
        "let only hosts that trust each other reach it",
        device.name());
}

}  // namespace

Devices::Open Devices::of(const rdma::ConnectionId& id) {
    for (const auto& [number, entry] : devices_) {
        if (entry.device->context() == id.verbs()) return {number, entry.device};
    }
    const auto device = std::make_shared<rdma::Device>(id, provider_, drivers_);
    const DeviceNumber number = ++opened_;
    const auto readable = [this, number] { read_events(number); };
    devices_[number] = {device, std::make_unique<Watch>(poller_, device->event_descriptor(), readable)};
    announce(*device);
    if (device->is_in_sysfs()) sysfs_check_.start(sysfs_check_period);
    return {number, device};
}

void Devices::note_removal(DeviceNumber number) {
    if (contains(number)) devices_[number].device->note_removal();
}

/// Detects device removals that raised no event.
void Devices::check_sysfs() {
    for (const DeviceNumber number : numbers()) {
        if (!devices_[number].device->has_left_sysfs()) continue;
        note_removal(number);
        on_event_(number, {.type = IBV_EVENT_DEVICE_FATAL});
    }
    if (!devices_.empty()) sysfs_check_.start(sysfs_check_period);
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
        on_event_(number, *event);
    }
}

}  // namespace nvmeofd::transport
