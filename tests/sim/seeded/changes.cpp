// What an administrator changes under load in a seeded run. Each change is undone later.

#include "tests/sim/seeded/scenario.hpp"

namespace nvmeofd::sim {

/// The settings follow from the conditions that are imposed now.
void Scenario::apply_settings() {
    target::SubsystemSettings& subsystem = world_.subsystem();
    world_.settings.ports.clear();
    subsystem.ports.clear();
    if (dice_.one_in(3)) {  // so that most updates have the subsystem or the ports, and some have both
        dice_.pick(ports_).ana[dice_.pick(models_).nsid] =
            dice_.any_of({target::AnaState::optimized, target::AnaState::non_optimized});
    }
    for (target::PortSettings port : ports_) {
        if (is_imposed(listener_removed_[port.id])) continue;
        for (ModelNamespace& model : models_) {
            if (is_imposed(model.obstacles.inaccessible[port.id]))
                port.ana[model.nsid] = target::AnaState::inaccessible;
        }
        subsystem.ports.insert(port.id);
        world_.settings.ports.push_back(std::move(port));
    }
    subsystem.hosts.clear();
    subsystem.tls_hosts.clear();
    for (unsigned host = 0; host < host_count_; ++host) {
        if (is_imposed(unwelcome_.at(host))) continue;
        subsystem.hosts[host_nqn(host)] = credentials_.at(host);
        if (tls_credentials_.at(host))
            subsystem.tls_hosts.emplace(host_nqn(host), *tls_credentials_.at(host));
    }
    subsystem.namespaces.clear();
    for (ModelNamespace& model : models_) {
        update_settings(model);
        if (!is_imposed(model.obstacles.removed)) subsystem.namespaces.push_back(model.settings);
    }
    world_.start_applying();
}

void Scenario::update_settings(ModelNamespace& model) {
    Obstacles& obstacles = model.obstacles;
    target::NamespaceSettings& settings = model.settings;
    if (is_imposed(obstacles.removed) || is_imposed(obstacles.offline)) {
        settings.disk.reset();
    } else if (!settings.disk) {
        settings.disk = model.disk.open();
        settings.record = model.store->saved();
        obstacles.flush_failed.set(journal_, false);
    }
    settings.read_only = is_imposed(obstacles.read_only);
    const uint64_t blocks = is_imposed(obstacles.shrunk) ? Obstacles::blocks_when_shrunk : model.blocks();
    settings.geometry.size = blocks * model.block_size;
    std::map<std::string, target::Access> access;
    bool restricted = false;
    for (unsigned host = 0; host < host_count_; ++host) {
        const bool masked = is_imposed(obstacles.masked.at(host));
        const bool only_reads = is_imposed(obstacles.may_only_read.at(host));
        restricted |= masked || only_reads;
        if (!masked)
            access[host_nqn(host)] = only_reads ? target::Access::read_only : target::Access::read_write;
    }
    settings.hosts = restricted ? std::optional(access) : std::nullopt;
}

/// `scope` covers all the writes that the condition forbids.
void Scenario::ask_for_drain(Condition& condition, const target::DrainScope& scope) {
    const auto done = drains_.emplace_back(std::make_shared<std::atomic<bool>>());
    condition.mark_drained_when(done);
    world_.target().when_drained([done] { done->store(true, std::memory_order_relaxed); },
                                 dice_.one_in(2) ? scope : target::DrainScope{});
    at_next_rest_.emplace_back([this, done] {
        if (!done->load(std::memory_order_relaxed)) journal_.count("drains that waited for a disk");
    });
}

/// Pollers have taken in new settings by the time that they next come to rest.
void Scenario::impose(Condition& condition, const target::DrainScope& scope, std::function<bool()> may_lift) {
    const auto change = [this, &condition] {
        journal_.note("a condition is {}", is_imposed(condition) ? "imposed" : "lifted");
        condition.doubt(journal_);
        apply_settings();
        at_next_rest_.emplace_back([this, &condition] { condition.set(journal_, is_imposed(condition)); });
    };
    if (!imposed_.insert(&condition).second) return;
    change();
    ask_for_drain(condition, scope);
    later([this, &condition, change, may_lift = std::move(may_lift)] {
        if (may_lift && !may_lift()) return false;
        imposed_.erase(&condition);
        change();
        return true;
    });
}

/// Few commands wait by chance, and a change has most to get right about those that do.
void Scenario::perhaps_hold_commands(ModelNamespace& model, Path& path) {
    if (!path.controller->ready() || dice_.one_in(2)) return;
    if (dice_.one_in(2)) {
        limit_rate_of(model, {.commands_per_second = 200});
    } else {
        model.disk.stall_next(storage::Operation::write);
        later([&model] { return model.disk.stall(false), true; });
        const Operation write{.kind = Operation::Kind::write, .blocks = choose_blocks(model)};
        for (int count = 0; count < 2; ++count) submit_operation(path, model, write);
    }
    for (uint64_t left = dice_.between(2, 12); left > 0; --left) submit_any(path, model);
    world_.settle();
}

void Scenario::flip_ana() {
    ModelNamespace& model = dice_.pick(models_);
    Path& path = dice_.pick(paths_);
    perhaps_hold_commands(model, path);
    impose(model.obstacles.inaccessible[path.port], {.nsid = model.nsid, .port = path.port});
}

/// A disk is held exclusively, so it cannot be opened again until it has been closed.
void Scenario::take_disk_away() {
    ModelNamespace& model = dice_.pick(models_);
    perhaps_hold_commands(model, dice_.pick(paths_));
    impose(dice_.one_in(3) ? model.obstacles.removed : model.obstacles.offline, {.nsid = model.nsid},
           [&model] { return !model.disk.is_open(); });
}

/// The namespace goes, and its id comes back with another identity. A controller that knew the old one
/// must not reach the new one, as these hosts do not ask what has become of it. They reconnect later.
void Scenario::replace_identity() {
    ModelNamespace& model = dice_.pick(models_);
    if (model.being_replaced || is_imposed(model.obstacles.removed) || identifying_) return;
    model.being_replaced = true;
    for (const Path& path : paths_) {
        Condition& replaced = model.obstacles.replaced[{path.host, path.port}];
        const bool knows_it = path.controller->ready() && !is_imposed(model.obstacles.masked.at(path.host));
        knows_it ? replaced.set(journal_, true) : replaced.doubt(journal_);
    }
    const auto reconnect_all = [this, &model] {
        for (Path& path : paths_) {
            path.controller->connect();
            model.obstacles.replaced[{path.host, path.port}].set(journal_, false);
        }
        model.being_replaced = false;
        return true;
    };
    impose(model.obstacles.removed, {.nsid = model.nsid}, [this, &model, reconnect_all] {
        if (model.disk.is_open()) return false;
        ++model.settings.identity.uuid.back();
        later(reconnect_all);
        return true;
    });
}

void Scenario::restrict_access() {
    ModelNamespace& model = dice_.pick(models_);
    Obstacles& obstacles = model.obstacles;
    Path& path = dice_.pick(paths_);
    perhaps_hold_commands(model, path);
    target::DrainScope scope{.subsystem = subsystem_nqn, .nsid = model.nsid};
    if (dice_.one_in(2)) return impose(dice_.one_in(2) ? obstacles.read_only : obstacles.shrunk, scope);
    scope.host = host_nqn(path.host);
    impose((dice_.one_in(2) ? obstacles.masked : obstacles.may_only_read).at(path.host), scope);
}

void Scenario::limit_rate() {
    ModelNamespace& model = dice_.pick(models_);
    limit_rate_of(model, {.commands_per_second = dice_.any_of<uint64_t>({0, 20, 2000}),
                          .bytes_per_second = dice_.any_of<uint64_t>({0, 2 * MiB})});
}

void Scenario::limit_rate_of(ModelNamespace& model, target::RateLimits limits) {
    model.settings.limits = limits;
    apply_settings();
    later([this, &model] {
        model.settings.limits = {};
        apply_settings();
        return true;
    });
}

void Scenario::remove_listener() {
    Path& path = dice_.pick(paths_);
    perhaps_hold_commands(dice_.pick(models_), path);
    impose(listener_removed_[path.port], {.port = path.port});
}

void Scenario::expel_host() {
    Path& path = dice_.pick(paths_);
    perhaps_hold_commands(dice_.pick(models_), path);
    impose(unwelcome_.at(path.host), {.host = host_nqn(path.host)});
}

void Scenario::disconnect_controller() {
    Path& path = dice_.pick(paths_);
    perhaps_hold_commands(dice_.pick(models_), path);
    if (!path.controller->ready()) return;
    const uint16_t id = path.controller->info().id;
    path.disturbed.flash(journal_);
    if (!world_.target().disconnect(subsystem_nqn, id)) return;
    Condition& disconnected = path.disconnected();
    ask_for_drain(disconnected, {.subsystem = subsystem_nqn, .host = host_nqn(path.host)});
    at_next_rest_.emplace_back([this, &disconnected] { disconnected.set(journal_, true); });
}

auth::Credentials Scenario::choose_credentials() {
    constexpr std::array keys{"DHHC-1:01:AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQHMnzFi:",
                              "DHHC-1:00:AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgJvwX3v:",
                              "DHHC-1:01:AwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMOC0aU:"};
    auth::Credentials credentials{.host_key = auth::Key::parse(keys.at(dice_.below(2)))};
    if (dice_.one_in(2)) credentials.controller_key = auth::Key::parse(keys[2]);
    credentials.group = dice_.one_in(32) ? auth::Group::ffdhe2048 : auth::Group::null;
    return credentials;
}

/// Under load, and without a disconnect for the associations that are up.
void Scenario::rotate_key() {
    constexpr unsigned host = 0;
    if (!credentials_[host] || reauthenticating_) return;
    for (const target::PortId port : all_ports) {
        host::Controller& controller = *path_of(host, port).controller;
        if (!controller.ready()) controller.close();
    }
    credentials_[host] = choose_credentials();
    apply_settings();
    world_.settle();
    for (const target::PortId port : all_ports) {
        Path& path = path_of(host, port);
        if (!path.controller->ready()) {
            open(path);
            continue;
        }
        ++reauthenticating_;
        path.controller->reauthenticate(*credentials_[host],
                                        [this](const std::optional<host::Failure>& failure) {
                                            --reauthenticating_;
                                            if (!failure) journal_.count("reauthentications");
                                        });
    }
}

}  // namespace nvmeofd::sim
