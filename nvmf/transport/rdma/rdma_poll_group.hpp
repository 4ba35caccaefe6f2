#pragma once

#include <functional>

#include "nvmf/transport/rdma/device_poller.hpp"

namespace nvmeofd::transport {

/// RDMA's part of a poll group. It takes a command from its arrival to its response. Only post() may be
/// called from another thread.
class RdmaPollGroup final : public target::TransportPoller {
public:
    RdmaPollGroup(target::PollGroup& poll_group, Poller& listener);
    ~RdmaPollGroup() override;

    /// Before any poller runs.
    void set_owner(GroupOwner& owner) { owner_ = &owner; }

    template <class Message>
    void post(Message message) {
        poller_.post([this, message = std::move(message)]() mutable { message(*this); });
    }

    // The listener's messages: see handover.hpp.

    void add_device_poller(const DevicePollerSetup& setup);
    void drop_device_poller(DeviceNumber device);
    void drop_ring(DeviceNumber device, uint64_t ring) { device_poller(device).drop_ring(ring); }
    void set_region_keys(size_t index, const std::map<DeviceNumber, uint32_t>& keys);

    void adopt(const ConnectionSetup& setup);
    void destroyed(ConnectionNumber number);

    /// It is there from adopt() until destroyed().
    Connection& connection(ConnectionNumber number) { return *connections_.at(number); }

    /// Takes no more commands. `quiet` runs once those that it has are answered.
    void quiesce(std::function<void()> quiet);

    /// `idle` runs once the last connection's commands have left the disks.
    void when_idle(std::function<void()> idle);

    // For connections.

    target::PollGroup& poll_group() { return poll_group_; }
    void remove_later(const Connection& connection);
    void empty_completion_queue(const Connection& connection);
    void reset_queue_pair(const Connection& connection);

    template <class Method, class... Arguments>
    void tell_owner(Method method, Arguments... arguments) {
        listener_.post(std::bind_front(method, owner_, std::move(arguments)...));
    }

private:
    bool poll() override;
    void arm() override;

    DevicePoller& device_poller(DeviceNumber device);
    void check_quiet();

    Poller& poller_;
    Poller& listener_;
    GroupOwner* owner_ = nullptr;

    target::PollGroup& poll_group_;
    std::vector<std::unique_ptr<DevicePoller>> device_pollers_;
    std::map<ConnectionNumber, std::unique_ptr<Connection>> connections_;

    std::function<void()> quiet_;
    Timer quiet_check_;
    std::function<void()> idle_;
};

}  // namespace nvmeofd::transport
