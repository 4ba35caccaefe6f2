#pragma once

#include <functional>
#include <map>

#include "core/interfaces.hpp"
#include "net/socket.hpp"
#include "nvmf/transport/server.hpp"

namespace nvmeofd::transport::tcp {

/// The listening sockets: one for each listener, and one for discovery on each of their addresses. A socket
/// that cannot bind is retried periodically.
class Listeners {
public:
    struct Arrival {
        net::Socket socket;
        Address peer;
        const ListenerSettings& listener;
        bool only_discovery;
    };
    using Arrived = std::function<void(Arrival)>;

    Listeners(Poller& poller, Workers& workers, Arrived arrived);
    ~Listeners();

    /// Returns the ports that have gone, or have moved to another address.
    std::vector<target::PortId> set(const std::vector<ListenerSettings>& wanted);

    std::map<target::PortId, Endpoint> endpoints() const;
    std::vector<ListenerState> states() const;
    void on_change(std::function<void()> changed) { changed_ = std::move(changed); }

private:
    class ListeningSocket;
    struct Listener;

    void assign_discovery_ports();
    void check(Listener& listener);
    void open_discovery(Listener& listener);
    void check_all();
    void ask_for_links();
    void note_links(const std::vector<InterfaceAddress>& addresses);
    void report_changes();
    void schedule_check();

    Poller& poller_;
    Workers& workers_;
    const Arrived arrived_;
    std::function<void()> changed_;
    std::map<target::PortId, std::unique_ptr<Listener>> listeners_;
    std::vector<ListenerState> reported_;
    Timer checking_;
    log::RateLimit accept_failures_{1, std::chrono::minutes(1)};

    /// Whether a worker is listing the interfaces. Its answer is dropped if this has been destroyed.
    const std::shared_ptr<bool> asking_ = std::make_shared<bool>(false);
};

}  // namespace nvmeofd::transport::tcp
