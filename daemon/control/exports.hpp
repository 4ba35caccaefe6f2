#pragma once

#include "daemon/control/configuration.hpp"
#include "daemon/control/data_plane.hpp"
#include "daemon/disks/supervisor.hpp"

namespace nvmeofd::control {

/// A configured listener at run time.
struct Port {
    target::PortId id = 0;
    config::Listener listener;
    std::optional<transport::ListenerState> state;  ///< nothing before its first try

    bool listening() const { return state && state->listening; }
    std::string problem() const;
};

/// A configuration that has passed every check, with what its checking found out.
struct Commit {
    std::shared_ptr<const Configuration> configuration;
    disks::Places places;
    std::set<state::NamespaceId> removed;  ///< or pointed at another disk
};

/// What is being served: joins the configuration, the state and the disks into the target's settings.
/// It belongs to the control thread.
class Exports {
public:
    Exports(const disks::Services& services, DataPlane& data_plane);

    /// Puts a configuration in force; nothing can refuse it any more. `done` follows once disks and
    /// listeners have had their try. One at a time.
    void commit(Commit commit, std::function<void()> done);

    /// Gives the target what has changed now, and calls back once the disks have had their try.
    void settle(std::function<void()> done);

    /// For stopping: no commit goes any further, so nothing starts to listen again.
    void freeze() { frozen_ = true; }

    /// Then: takes every disk from the target, and closes it.
    void close();

    /// Called after each commit, for the settings that are not about exports.
    void on_commit(std::function<void(const config::Config&)> committed) {
        committed_ = std::move(committed);
    }

    void listeners_changed(const DataPlane::Listeners& states);

    const disks::Services& services() const { return services_; }
    DataPlane& data_plane() const { return data_plane_; }
    const disks::Supervisor& disks() const { return disks_; }
    const std::shared_ptr<const Configuration>& configuration() const { return configuration_; }
    const config::Config& config() const { return configuration_->config; }
    const state::State& state() const { return services_.keeper.current(); }

    const std::vector<Port>& ports() const { return ports_; }
    const Port* find_port(target::PortId id) const;
    bool is_drained(const Port& port) const {
        return state().drained.contains(port.listener.endpoint.text());
    }
    std::string serial_of(const config::Subsystem& subsystem) const;

    /// A line for each setting that differs from the one that the process started with.
    std::vector<std::string> restart_needed() const;

private:
    void apply(const Commit& commit, std::function<void()> done);
    void update_ports();
    void listen(std::function<void()> done);
    void publish();
    void publish_soon();

    const disks::Services services_;
    DataPlane& data_plane_;
    disks::Supervisor disks_;
    std::shared_ptr<const Configuration> configuration_ = std::make_shared<Configuration>();
    std::optional<config::Config> started_with_;
    std::vector<Port> ports_;
    target::PortId last_port_ = 0;
    std::function<void(const config::Config&)> committed_;
    bool holding_back_ = false;
    bool stale_ = false;
    bool frozen_ = false;
};

}  // namespace nvmeofd::control
