#include "daemon/control/exports.hpp"

#include <algorithm>

#include "config/diff.hpp"
#include "daemon/control/target_settings.hpp"
#include "daemon/state/reconcile.hpp"

namespace nvmeofd::control {
namespace {

/// How long listeners wait for a disk whose namespace is already listed. Hosts queue I/O until it opens.
constexpr Duration first_listen_timeout = std::chrono::milliseconds(100);
constexpr Duration data_plane_timeout = std::chrono::seconds(2);

/// A subsystem's settings are built whole, so changes are gathered for longer after a large update.
constexpr Duration gather_time = std::chrono::milliseconds(5);
constexpr Duration gather_time_per_namespace = std::chrono::microseconds(50);

config::Config process_settings(const config::Config& config) {
    return {.pollers = config.pollers, .rdma = config.rdma};
}

}  // namespace

Exports::Exports(const disks::Services& services, DataPlane& data_plane)
    : services_(services), data_plane_(data_plane), disks_(services, [this](const NamespaceId& id) {
          stale_subsystems_.insert(id.subsystem);
          publish_soon();
      }) {}

Async<> Exports::commit(Commit& commit) {
    // A serial is stored before any host can see it. If that fails, no identity in the subsystem can be
    // stored either, so no disk that holds data is served.
    const bool made_serial =
        state::add_serials(store().current(), commit.configuration.config, services_.random);
    if (made_serial || !commit.configuration.scope) co_await save_state();
    if (frozen_) co_await abandon();
    if (!commit.changes_disks) {
        replace_configuration(commit);
        co_return co_await publish_and_wait();
    }

    // A reconnecting host deletes every namespace that it does not find, so new listeners wait for the disks.
    // Removals are published at once.
    holding_back_ = !started_with_;
    apply(commit);
    publish();
    // Hosts that are resumed would notice a disk that is not open yet, so disks get half the time that is
    // left.
    const Duration left = std::exchange(resume_by_, {}) - loop().now();
    co_await wait_for_disks(std::max(left / 2, first_listen_timeout));
    const bool first = std::exchange(holding_back_, false);
    if (frozen_) co_await abandon();
    if (publish_due_ || first) publish();

    co_await listen();
    co_await save_state();
    co_await settle();
}

void Exports::replace_configuration(Commit& commit) {
    stale_subsystems_.merge(commit.changed);
    configuration_.replace(std::move(commit.configuration));
    ++commits_;
    if (!commit.changes_all) return;
    for (const config::Subsystem& subsystem : config().subsystems) stale_subsystems_.insert(subsystem.nqn);
}

void Exports::apply(Commit& commit) {
    const config::Scope scope = commit.configuration.scope;
    const std::optional<config::Gateway>& gateway = commit.configuration.config.gateway;
    if (gateway && gateway->id != config().gateway.value_or(config::Gateway{}).id)
        last_port_ = port_base(gateway->id);
    state::reconcile(store().current(), commit.configuration.config, commit.removed, scope);
    replace_configuration(commit);
    if (!started_with_) started_with_ = process_settings(config());
    update_ports();
    disks_.apply(config(), commit.places, scope);
    store().set_configured_identifiers([this] { return state::configured_identifiers(config()); });
    if (committed_) committed_(config());
}

Async<> Exports::settle() {
    publish();
    co_await wait_for_disks(disks::disk_timeout);
    co_await publish_and_wait();
}

Async<> Exports::publish_and_wait() {
    const auto start = [this](Callback applied) { publish(std::move(applied)); };
    co_await with_timeout(data_plane_timeout, start);
}

Async<> Exports::wait_for_disks(Duration timeout) {
    const auto start = [&](Callback settled) { disks_.when_settled(timeout, std::move(settled)); };
    co_await with_timeout(no_timeout, start);
}

Async<std::string> Exports::save_state() {
    std::string problem;
    const auto start = [&](const Callback& saved) {
        store().save([&problem, saved](const std::string& outcome) {
            problem = outcome;
            saved();
        });
    };
    co_await with_timeout(no_timeout, start);
    co_return problem;
}

void Exports::close() {
    disks_.retire_all();
    publish();
}

void Exports::update_ports() {
    std::vector<Port> former = std::exchange(ports_, {});
    for (const config::Listener& listener : config().listeners) {
        const auto old = std::ranges::find_if(
            former, [&](const Port& port) { return port.listener.endpoint == listener.endpoint; });
        ports_.push_back(old == former.end() ? Port{} : *old);
        ports_.back().listener = listener;
    }
    for (const Port& old : former) {
        if (!find_port(old.id)) store().current().drained.erase(old.listener.endpoint.text());
    }
    for (Port& port : ports_) {
        // Not reused soon, as connections through a removed listener take a moment to end.
        while (!port.id) {
            if (!find_port(++last_port_)) port.id = last_port_;
        }
    }
}

Async<> Exports::listen() {
    auto listeners = config::collect<transport::ListenerSettings>(ports_, [](const Port& port) {
        return transport::ListenerSettings{port.id, port.listener.endpoint, port.listener.tls,
                                           port.listener.discovery_port};
    });
    const auto start = [&](const Callback& tried) {
        data_plane_.listen(std::move(listeners), [this, tried](DataPlane::Listeners states) {
            services_.loop.post([this, states = std::move(states)] { listeners_changed(states); });
            tried();
        });
    };
    co_await with_timeout(data_plane_timeout, start);
}

void Exports::listeners_changed(const DataPlane::Listeners& states) {
    for (const transport::ListenerState& state : states) {
        Port* port = config::find_by(ports_, &Port::id, state.port);
        if (port && std::exchange(port->state, state) != state) publish_soon();
    }
}

void Exports::publish(Callback applied) {
    publish_due_ = false;
    offer_groups(disks_.gateway(), *this);
    if (holding_back_) return;
    const target::Update update = target_settings(*this, std::exchange(stale_subsystems_, {}));
    last_update_size_ = 0;
    for (const target::SubsystemSettings& subsystem : update.changed)
        last_update_size_ += std::ssize(subsystem.namespaces);
    data_plane_.apply(update, std::move(applied));
}

void Exports::publish_soon() {
    if (std::exchange(publish_due_, true)) return;
    services_.loop.after(gather_time + last_update_size_ * gather_time_per_namespace, [this] {
        if (publish_due_) publish();
    });
}

std::string Exports::serial_of(const config::Subsystem& subsystem) const {
    return subsystem.serial ? *subsystem.serial : state().serials.at(subsystem.nqn);
}

std::vector<std::string> Exports::restart_needed() const {
    if (!started_with_) return {};
    const auto changes = config::diff(*started_with_, process_settings(config()));
    return config::collect<std::string>(changes, &config::Change::description);
}

}  // namespace nvmeofd::control
