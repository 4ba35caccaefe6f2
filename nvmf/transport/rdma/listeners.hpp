#pragma once

#include <functional>
#include <map>

#include "nvmf/transport/server.hpp"
#include "rdma/device.hpp"

namespace nvmeofd::transport {

/// What the context of each of our rdma_cm ids points to.
class CmHandler {
public:
    virtual ~CmHandler() = default;

    /// The handler may destroy itself, if it does so last.
    virtual void take(rdma::ConnectionEvent& event) = 0;
};

/// The rdma_cm channel and the listeners. A listener that cannot bind is retried periodically.
class Listeners {
public:
    using Requested = std::function<void(target::PortId, rdma::ConnectionEvent&)>;
    using Bound = std::function<std::shared_ptr<rdma::Device>(const rdma::ConnectionId&)>;

    /// `bound` opens the device of a listener that binds to one. If it throws, the listener is retried later.
    Listeners(Poller& poller, Workers& workers, Requested requested, Bound bound);
    ~Listeners();

    /// Returns the ports that have gone, or have moved to another address.
    std::vector<target::PortId> set(const std::vector<ListenerSettings>& wanted);

    /// For an event that concerns a port.
    void take(const rdma::Device& device, const rdma::DeviceEvent& event);

    std::vector<ListenerState> states() const;
    void on_change(std::function<void()> changed) { changed_ = std::move(changed); }

private:
    class Listener;

    rdma::EventChannel& channel();
    void read_events();
    void check_all();
    void report_changes();
    void schedule_check();

    Poller& poller_;
    Workers& workers_;
    const Requested requested_;
    const Bound bound_;
    std::function<void()> changed_;
    std::optional<rdma::EventChannel> channel_;  ///< there is none before the first device
    std::optional<Watch> events_;
    std::map<target::PortId, std::unique_ptr<Listener>> listeners_;
    std::vector<ListenerState> reported_;
    Timer checking_;
};

}  // namespace nvmeofd::transport
