#pragma once

#include "daemon/control/last_good.hpp"
#include "daemon/process/service_manager.hpp"
#include "daemon/process/threaded_target.hpp"
#include "daemon/process/worker_pool.hpp"
#include "daemon/sockets/control_socket.hpp"
#include "daemon/sockets/metrics_endpoint.hpp"
#include "daemon/startup.hpp"

namespace nvmeofd::program {

/// Owns all parts of the daemon, and starts and stops them. The thread that constructs it becomes the control
/// thread.
///
/// It is never destroyed after run(), because a worker that is stuck on a disk may still refer to it.
class Application {
public:
    Application(const Options& options, Startup startup, process::ServiceManager& manager);

    /// Returns after SIGTERM or SIGINT, in bounded time whatever the disks do. It resumes `inherited`.
    void run(transport::SavedConnections inherited);

private:
    control::Async<> start();
    control::Async<> reload();
    control::Async<> stop();
    control::Async<> scrape(std::function<void(std::string)> page);
    void resume_later(transport::SavedConnections inherited);
    void heartbeat();

    process::ServiceManager& manager_;
    Startup startup_;
    const std::string volume_socket_;
    const std::vector<unsigned> poller_cpus_;
    SystemClock clock_;
    SystemRandom random_;
    sockets::EventLoop loop_;
    process::WorkerPool workers_;
    disks::StateStore state_store_;
    disks::Backends backends_;
    process::ThreadedTarget target_;
    control::Service service_;
    control::LastGood last_good_;
    std::optional<sockets::ControlSocket> socket_;
    sockets::MetricsEndpoint metrics_;
    transport::SavedConnections saved_;  ///< for the next process

    bool ready_ = false;
    bool responsive_ = true;
    bool reloading_ = false;
    bool reload_wanted_ = false;
    bool stopping_ = false;
};

}  // namespace nvmeofd::program
