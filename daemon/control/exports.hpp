#pragma once

#include "daemon/control/async.hpp"
#include "daemon/control/configuration.hpp"
#include "daemon/control/data_plane.hpp"
#include "daemon/control/pool_reports.hpp"
#include "daemon/disks/disk_manager.hpp"

namespace nvmeofd::control {

using disks::BackingDisk;
using state::KnownDisk;
using state::location_of;
using state::NamespaceId;

/// A configured listener at run time.
struct Port {
    target::PortId id = 0;
    config::Listener listener;
    std::optional<transport::ListenerState> state;  ///< nothing before its first try

    bool listening() const { return state && state->listening; }
    std::string problem() const { return state ? state->problem : "it has not been tried yet"; }
};

/// A configuration that has passed every check, and what the checks found.
struct Commit {
    Configuration configuration;
    disks::Places places;
    std::set<NamespaceId> removed;  ///< includes those that now point at another disk
    std::set<std::string> changed;  ///< the subsystems that need new settings
    bool changes_all = true;        ///< all subsystems need new settings, as when listeners change
    bool changes_disks = true;      ///< false for an edit of one subsystem whose disks all stay online
};

/// What is being served: joins the configuration, the state and the disks into the target's settings.
/// It belongs to the control thread.
class Exports {
public:
    Exports(const disks::Services& services, DataPlane& data_plane);

    /// Moves the configuration out of `commit` and puts it in force. Then it waits until disks and listeners
    /// have been tried. It cannot fail. Call it only from within the ChangeQueue.
    Async<> commit(Commit& commit);

    /// Sends the ports and the changed subsystems to the target.
    void publish(Callback applied = {});

    /// Publishes, and waits until the pollers have the new settings.
    Async<> publish_and_wait();

    /// Publishes, and then waits until every pending open or close has ended or timed out.
    Async<> settle();

    /// Returns why the state could not be made durable, or an empty string.
    Async<std::string> save_state();

    /// Call it before the first commit, if its listeners will resume the connections of an earlier process.
    void expect_resumption(Time expiry) { resume_by_ = expiry; }

    /// Call it when the daemon stops. It abandons commits in progress, so that they start no listener.
    void freeze() { frozen_ = true; }

    /// Call it after freeze(). Takes every disk from the target and closes it.
    void close();

    /// Called after each commit, for the settings that are not about exports.
    void on_commit(std::function<void(const config::Config&)> committed) {
        committed_ = std::move(committed);
    }

    void listeners_changed(const DataPlane::Listeners& states);

    const disks::Services& services() const { return services_; }
    disks::Loop& loop() const { return services_.loop; }
    disks::StateStore& store() const { return services_.state_store; }
    DataPlane& data_plane() const { return data_plane_; }
    const disks::DiskManager& disks() const { return disks_; }
    const Configuration& configuration() const { return configuration_; }
    const config::Config& config() const { return configuration_.config; }
    uint64_t commits() const { return commits_; }
    const state::State& state() const { return services_.state_store.current(); }

    PoolReports& pools() { return pools_; }
    const PoolReports& pools() const { return pools_; }

    const std::vector<Port>& ports() const { return ports_; }
    const Port* find_port(target::PortId id) const { return config::find_by(ports_, &Port::id, id); }
    bool is_drained(const Port& port) const {
        return state().drained.contains(port.listener.endpoint.text());
    }
    std::string serial_of(const config::Subsystem& subsystem) const;

    /// A line for each setting that differs from the one that the process started with.
    std::vector<std::string> restart_needed() const;

private:
    void replace_configuration(Commit& commit);
    void apply(Commit& commit);
    Async<> wait_for_disks(Duration timeout);
    void update_ports();
    Async<> listen();
    void publish_soon();

    const disks::Services services_;
    DataPlane& data_plane_;
    disks::DiskManager disks_;
    Configuration configuration_;
    PoolReports pools_{services_.loop, configuration_.config};
    uint64_t commits_ = 0;
    std::optional<config::Config> started_with_;
    std::vector<Port> ports_;
    target::PortId last_port_ = 0;
    std::function<void(const config::Config&)> committed_;
    std::set<std::string> stale_subsystems_;  ///< the target has yet to get their settings or their removal
    int64_t last_update_size_ = 0;
    bool holding_back_ = false;
    bool publish_due_ = false;
    Time resume_by_;
    bool frozen_ = false;
};

}  // namespace nvmeofd::control
