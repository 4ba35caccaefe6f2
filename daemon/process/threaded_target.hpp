#pragma once

#include <list>

#include "daemon/process/poller_thread.hpp"

namespace nvmeofd::process {

/// The target and its transport, on their threads.
class ThreadedTarget final : public control::DataPlane {
public:
    ThreadedTarget(const config::Config& config, const std::vector<unsigned>& cpus, const Clock& clock,
                   Random& random, Workers& workers);

    /// The server is idle, or was never started.
    ~ThreadedTarget() override;

    void start(target::Target::DiskFailed disk_failed, std::function<void(Listeners)> listeners_changed);

    /// The first listen() resumes them. abandon_resumption() closes them if that has not come.
    void resume_later(transport::SavedConnections saved) { to_resume_ = std::move(saved); }
    void abandon_resumption() { resume({}); }

    /// See transport::Server::stop().
    void stop(Duration grace, std::function<void()> closed, std::function<void()> idle,
              transport::OnSaved save = {});

    /// Whether every poller has answered so far. Asks them again.
    bool ping();

    void apply(const target::Update& update, std::function<void()> applied) override {
        target_.apply(update, std::move(applied));
    }
    void listen(std::vector<transport::ListenerSettings> listeners,
                std::function<void(Listeners)> done) override {
        resume(listeners);
        server_->listen(std::move(listeners), std::move(done));
    }
    bool disconnect(const std::string& subsystem, uint16_t controller_id) override {
        return target_.disconnect(subsystem, controller_id);
    }
    void when_drained(std::function<void()> done, const target::DrainScope& scope) override {
        target_.when_drained(std::move(done), scope);
    }
    Controllers controllers(const std::optional<std::string>& subsystem) const override {
        return target_.controllers(subsystem);
    }
    std::optional<target::NamespaceRecord> record(const std::string& subsystem,
                                                  uint32_t nsid) const override {
        return target_.record(subsystem, nsid);
    }
    std::unique_ptr<target::WritePause> pause_writes(const std::string& subsystem, uint32_t nsid,
                                                     std::function<void(bool)> flushed) override {
        return target_.pause_writes(subsystem, nsid, std::move(flushed));
    }
    const target::Refusals& refusals() override { return target_.refusals(); }
    void report(std::function<void(transport::Report)> done) override { server_->report(std::move(done)); }
    void collect_usage(std::function<void(std::vector<target::Usage>)> done) override {
        target_.collect_usage(std::move(done));
    }
    std::vector<control::PollerState> pollers() const override;

private:
    void resume(const std::vector<transport::ListenerSettings>& listeners);

    std::list<PollerThread> threads_;
    target::Target target_;
    std::unique_ptr<transport::Server> server_;
    transport::SavedConnections to_resume_;
};

}  // namespace nvmeofd::process
