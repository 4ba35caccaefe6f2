#pragma once

#include "daemon/process/service_manager.hpp"
#include "daemon/process/threaded_target.hpp"
#include "daemon/process/worker_pool.hpp"
#include "daemon/sockets/control_socket.hpp"
#include "daemon/sockets/metrics_endpoint.hpp"
#include "daemon/startup.hpp"

namespace nvmeofd::program {

/// The running daemon: every part, and its life from start to stop. The thread that makes it becomes the
/// control thread.
///
/// Once it has run it is never destroyed, as a worker that is stuck on a disk may come back to it.
class Application {
public:
    Application(const Options& options, Startup startup, process::ServiceManager& manager);

    /// Returns after SIGTERM or SIGINT, in bounded time whatever the disks do.
    void run();

private:
    void start();
    void beat();
    void reload();
    void stop();
    void close_disks();
    void await_disks(Time deadline);

    process::ServiceManager& manager_;
    Startup startup_;
    const std::vector<unsigned> poller_cpus_;
    SystemClock clock_;
    SystemRandom random_;
    sockets::EventLoop loop_;
    process::WorkerPool workers_;
    disks::Keeper keeper_;
    disks::Backends backends_;
    process::ThreadedTarget target_;
    control::Service service_;
    std::optional<sockets::ControlSocket> socket_;
    sockets::MetricsEndpoint metrics_;

    bool ready_ = false;
    bool responsive_ = true;
    bool reloading_ = false;
    bool reload_again_ = false;
    bool stopping_ = false;
    bool closing_disks_ = false;
};

}  // namespace nvmeofd::program
