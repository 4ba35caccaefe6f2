#pragma once

#include <functional>
#include <map>

#include "nvmf/transport/server.hpp"
#include "rdma/event_channel.hpp"

namespace nvmeofd::transport {

/// What the context of each of our rdma_cm ids points to.
class EventTaker {
public:
    virtual ~EventTaker() = default;

    /// It may destroy itself, as its last act.
    virtual void take(rdma::ConnectionEvent& event) = 0;
};

/// The rdma_cm channel, and the addresses listened on. One that cannot be had is tried again and again.
class Listeners {
public:
    using Requested = std::function<void(target::PortId, rdma::ConnectionEvent&)>;
    using Bound = std::function<void(const rdma::ConnectionId&)>;
    using Changed = std::function<void(std::vector<ListenerState>)>;

    /// `bound` hears of each listener that starts on one device. What it throws keeps that one waiting.
    Listeners(Poller& poller, Requested requested, Bound bound);
    ~Listeners();

    /// Returns the ports that have gone, or have moved to another address.
    std::vector<target::PortId> set(const std::vector<ListenerSettings>& wanted);

    std::vector<ListenerState> states() const;
    void on_change(Changed changed) { changed_ = std::move(changed); }

private:
    class Listener;

    rdma::EventChannel& channel();
    void read_events();
    void check_all();
    void schedule_check();

    Poller& poller_;
    const Requested requested_;
    const Bound bound_;
    Changed changed_;
    std::optional<rdma::EventChannel> channel_;  ///< there is none before the first device
    std::optional<Watch> events_;
    std::map<target::PortId, std::unique_ptr<Listener>> listeners_;
    std::vector<ListenerState> reported_;
    Timer checking_;
};

}  // namespace nvmeofd::transport
