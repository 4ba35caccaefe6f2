#pragma once

#include "config/model.hpp"
#include "daemon/sockets/event_loop.hpp"

namespace nvmeofd::sockets {

/// Serves GET /metrics over HTTP.
class MetricsEndpoint {
public:
    using Render = std::function<void(std::function<void(std::string)> page)>;

    MetricsEndpoint(EventLoop& loop, Render render);
    ~MetricsEndpoint();

    /// Listens on `endpoint`, or stops if there is none. If that fails, it logs why; retry() tries again.
    void listen(const std::optional<Endpoint>& endpoint);
    void retry();

private:
    struct Listener;

    EventLoop& loop_;
    const Render render_;
    std::optional<Endpoint> endpoint_;
    std::unique_ptr<Listener> listener_;
    std::string problem_;
};

}  // namespace nvmeofd::sockets
