#pragma once

#include <functional>
#include <map>

#include "nvmf/transport/handover.hpp"

namespace nvmeofd::transport {

/// The devices that are listened on or that connections have come through, and their asynchronous events.
class Devices {
public:
    using Happened = std::function<void(DeviceNumber, const rdma::DeviceEvent&)>;

    struct Open {
        DeviceNumber number = 0;  ///< a device that returns gets a new one
        std::shared_ptr<rdma::Device> device;
    };

    Devices(Poller& poller, rdma::Provider provider, Happened happened)
        : poller_(poller),
          provider_(provider),
          happened_(std::move(happened)),
          roll_call_(poller, [this] { call_roll(); }) {}

    /// Throws Error.
    Open of(const rdma::ConnectionId& id);

    bool contains(DeviceNumber number) const { return devices_.contains(number); }
    std::vector<DeviceNumber> numbers() const;

    /// Call it before forget().
    void note_removal(DeviceNumber number);

    /// Whatever else shares it keeps it open.
    void forget(DeviceNumber number) { devices_.erase(number); }

private:
    struct Entry {
        std::shared_ptr<rdma::Device> device;
        std::unique_ptr<Watch> events;
    };

    void read_events(DeviceNumber number);
    void call_roll();

    Poller& poller_;
    const rdma::Provider provider_;
    const Happened happened_;
    std::map<DeviceNumber, Entry> devices_;
    DeviceNumber opened_ = 0;
    Timer roll_call_;
};

}  // namespace nvmeofd::transport
