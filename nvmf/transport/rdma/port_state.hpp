#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/poller.hpp"
#include "core/workers.hpp"
#include "rdma/device.hpp"

namespace nvmeofd::transport {

/// Whether the link of one port is down.
///
/// Querying an Ethernet port takes the kernel's RTNL lock, which the reset of any NIC can hold for seconds.
/// So the port is queried once, and then tracked through its events. If the driver does not raise an event
/// for every change, a worker also polls it.
class PortState {
public:
    /// `changed` never runs from within the constructor.
    PortState(Poller& poller, Workers& workers, const rdma::Device& device, int port,
              std::function<void()> changed);

    bool down() const { return down_; }
    void take(const rdma::DeviceEvent& event);

private:
    enum class Answer : uint8_t { pending, up, down };

    void set(bool down);
    void ask();

    Workers& workers_;
    const int port_;
    const std::string file_;
    const std::function<void()> changed_;
    bool down_;
    std::shared_ptr<std::atomic<Answer>> answer_;  ///< shared with a job, which may outlast the poller
    Timer asking_;
};

}  // namespace nvmeofd::transport
