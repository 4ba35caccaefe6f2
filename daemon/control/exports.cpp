#include "daemon/control/exports.hpp"

#include <algorithm>

#include "config/diff.hpp"
#include "daemon/control/peers.hpp"
#include "daemon/control/target_settings.hpp"
#include "daemon/state/reconcile.hpp"

namespace nvmeofd::control {
namespace {

/// A namespace that is listed already can do without its disk at first: hosts queue their I/O.
constexpr Duration first_listen_patience = std::chrono::milliseconds(100);
constexpr Duration listener_patience = std::chrono::seconds(2);

/// Settings are built whole, so changes are gathered for longer when there are more namespaces.
constexpr Duration gather_time = std::chrono::milliseconds(5);
constexpr Duration gather_time_per_namespace = std::chrono::microseconds(50);

config::Config process_settings(const config::Config& config) {
    return {.pollers = config.pollers, .rdma = config.rdma};
}

}  // namespace

std::string Port::problem() const {
    return state ? state->problem : "it has not been tried yet";
}

Exports::Exports(const disks::Services& services, DataPlane& data_plane)
    : services_(services), data_plane_(data_plane), disks_(services, [this] { publish_soon(); }) {}

void Exports::commit(Commit commit, std::function<void()> done) {
    // A serial is stored before any host can see it. If that fails, no disk of the subsystem gets its
    // identity stored either, so none that holds data is served.
    state::add_serials(services_.keeper.current(), commit.configuration->config, services_.random);
    services_.keeper.save([this, commit = std::move(commit), done = std::move(done)](const std::string&) {
        if (frozen_) return;
        apply(commit, done);
    });
}

void Exports::apply(const Commit& commit, std::function<void()> done) {
    const bool first = !started_with_;
    const std::optional<config::Gateway>& gateway = commit.configuration->config.gateway;
    if (gateway && gateway->id != config().gateway.value_or(config::Gateway{}).id)
        last_port_ = port_base(gateway->id);
    configuration_ = commit.configuration;
    if (first) started_with_ = process_settings(config());
    state::reconcile(services_.keeper.current(), config(), commit.removed);
    update_ports();
    disks_.apply(config(), commit.places);
    if (committed_) committed_(config());

    const auto finish = [this, done = std::move(done)] {
        services_.keeper.save([this, done](const std::string&) { settle(done); });
    };
    // A host that reconnects deletes every namespace that it does not find, so new listeners wait for the
    // disks. What a reload takes away goes at once.
    holding_back_ = first;
    publish();
    disks_.when_settled(first_listen_patience, [this, first, finish] {
        holding_back_ = false;
        if (frozen_) return;
        if (stale_ || first) publish();
        listen(finish);
    });
}

void Exports::settle(std::function<void()> done) {
    publish();
    disks_.when_settled(disks::disk_patience, [this, done = std::move(done)] {
        if (stale_) publish();
        done();
    });
}

void Exports::close() {
    disks_.retire_all();
    publish();
}

void Exports::update_ports() {
    std::vector<Port> former = std::exchange(ports_, {});
    for (const config::Listener& listener : config().listeners) {
        const auto old = std::find_if(former.begin(), former.end(), [&](const Port& port) {
            return port.listener.endpoint == listener.endpoint;
        });
        ports_.push_back(old == former.end() ? Port{} : *old);
        ports_.back().listener = listener;
    }
    for (const Port& old : former) {
        if (!find_port(old.id)) services_.keeper.current().drained.erase(old.listener.endpoint.text());
    }
    for (Port& port : ports_) {
        // Not reused soon, as connections through a removed listener take a moment to end.
        while (!port.id) {
            if (!find_port(++last_port_)) port.id = last_port_;
        }
    }
}

void Exports::listen(std::function<void()> done) {
    std::vector<transport::ListenerSettings> listeners;
    listeners.reserve(ports_.size());
    for (const Port& port : ports_) {
        listeners.push_back({port.id, port.listener.endpoint.address, port.listener.endpoint.port});
    }
    const auto once = [pending = std::make_shared<std::function<void()>>(std::move(done))] {
        if (*pending) std::exchange(*pending, nullptr)();
    };
    services_.loop.after(listener_patience, once);
    data_plane_.listen(std::move(listeners), [this, once](DataPlane::Listeners states) {
        services_.loop.post([this, once, states = std::move(states)] {
            listeners_changed(states);
            once();
        });
    });
}

void Exports::listeners_changed(const DataPlane::Listeners& states) {
    for (const transport::ListenerState& state : states) {
        for (Port& port : ports_) {
            if (port.id != state.port || port.state == state) continue;
            port.state = state;
            publish_soon();
        }
    }
}

void Exports::publish() {
    stale_ = false;
    offer_groups(disks_.gateway(), *this);
    if (!holding_back_) data_plane_.apply(target_settings(*this));
}

void Exports::publish_soon() {
    if (std::exchange(stale_, true)) return;
    const auto namespaces = static_cast<int64_t>(disks_.volumes().size());
    services_.loop.after(gather_time + namespaces * gather_time_per_namespace, [this] {
        if (stale_) publish();
    });
}

const Port* Exports::find_port(target::PortId id) const {
    const auto found =
        std::find_if(ports_.begin(), ports_.end(), [&](const Port& port) { return port.id == id; });
    return found == ports_.end() ? nullptr : &*found;
}

std::string Exports::serial_of(const config::Subsystem& subsystem) const {
    return subsystem.serial ? *subsystem.serial : state().serials.at(subsystem.nqn);
}

std::vector<std::string> Exports::restart_needed() const {
    std::vector<std::string> lines;
    if (!started_with_) return lines;
    for (config::Change& change : config::diff(*started_with_, process_settings(config()))) {
        lines.push_back(std::move(change.description));
    }
    return lines;
}

}  // namespace nvmeofd::control
