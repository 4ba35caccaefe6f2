#include "daemon/process/threaded_target.hpp"

#include "config/values.hpp"

namespace nvmeofd::process {

ThreadedTarget::ThreadedTarget(const config::Config& config, const std::vector<unsigned>& cpus,
                               const Clock& clock, Random& random, Workers& workers)
    : target_(clock, random, workers) {
    const auto add = [&](PollerThread::Settings settings) {
        return &threads_.emplace_back(clock, std::move(settings)).poller();
    };
    const std::optional<uint32_t> limit = config.pollers.spin_microseconds;
    const Spin spin = limit ? Spin(std::chrono::microseconds(*limit)) : Spin(std::nullopt);
    transport::Pollers pollers;
    for (const unsigned cpu : cpus) {
        pollers.io.push_back(
            {add({std::to_string(pollers.io.size()), cpu, spin}), Topology().node_of_cpu(cpu)});
    }
    pollers.admin = add({"admin"});
    pollers.listener = add({"listener"});
    server_ = std::make_unique<transport::Server>(
        target_, pollers,
        transport::Options{.provider = std::string(config::keyword(config.rdma.provider)),
                           .buffer_bytes = config.pollers.buffer_memory,
                           .max_connections = config.rdma.max_connections,
                           .storage = {.io_thread_cpus = config.pollers.io_thread_cpus},
                           .drivers = {config.rdma.overrides()}});
}

ThreadedTarget::~ThreadedTarget() {
    for (PollerThread& thread : threads_) thread.join();
}

void ThreadedTarget::start(target::Target::DiskFailed disk_failed,
                           std::function<void(Listeners)> listeners_changed) {
    target_.on_disk_failure(std::move(disk_failed));
    server_->on_listener_change(std::move(listeners_changed));
    for (PollerThread& thread : threads_) thread.start();
}

void ThreadedTarget::resume(const std::vector<transport::ListenerSettings>& listeners) {
    if (!to_resume_.associations.empty()) server_->resume(std::exchange(to_resume_, {}), listeners);
}

void ThreadedTarget::stop(Duration grace, std::function<void()> closed, std::function<void()> idle,
                          transport::OnSaved save) {
    server_->stop(grace, std::move(closed), std::move(idle), std::move(save));
}

bool ThreadedTarget::ping() {
    bool responsive = true;
    for (PollerThread& thread : threads_) {
        responsive &= thread.state().responsive;
        thread.ping();
    }
    return responsive;
}

std::vector<control::PollerState> ThreadedTarget::pollers() const {
    return config::collect<control::PollerState>(threads_, &PollerThread::state);
}

}  // namespace nvmeofd::process
