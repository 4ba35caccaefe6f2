#pragma once

#include <functional>
#include <map>

#include "nvmf/transport/rdma/handover.hpp"

namespace nvmeofd::transport {

/// The devices that are listened on or that connections have come through, and their asynchronous events.
class Devices {
public:
    using OnEvent = std::function<void(DeviceNumber, const rdma::DeviceEvent&)>;

    struct Open {
        DeviceNumber number = 0;  ///< a device that returns gets a new one
        std::shared_ptr<rdma::Device> device;
    };

    Devices(Poller& poller, rdma::Provider provider, const rdma::DriverOptions& drivers, OnEvent on_event)
        : poller_(poller),
          provider_(provider),
          drivers_(drivers),
          on_event_(std::move(on_event)),
          sysfs_check_(poller, [this] { check_sysfs(); }) {}

    /// Throws Error.
    Open of(const rdma::ConnectionId& id);

    bool contains(DeviceNumber number) const { return devices_.contains(number); }
    const rdma::Device& at(DeviceNumber number) const { return *devices_.at(number).device; }
    std::vector<DeviceNumber> numbers() const;

    /// Call it before forget().
    void note_removal(DeviceNumber number);

    /// Other holders of the device's shared_ptr keep it open.
    void forget(DeviceNumber number) { devices_.erase(number); }

private:
    struct Entry {
        std::shared_ptr<rdma::Device> device;
        std::unique_ptr<Watch> events;
    };

    void read_events(DeviceNumber number);
    void check_sysfs();

    Poller& poller_;
    const rdma::Provider provider_;
    const rdma::DriverOptions drivers_;
    const OnEvent on_event_;
    std::map<DeviceNumber, Entry> devices_;
    DeviceNumber opened_ = 0;
    Timer sysfs_check_;
};

}  // namespace nvmeofd::transport
