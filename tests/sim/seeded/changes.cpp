// What an administrator or a cluster changes under load in a seeded run. Each change is undone later.

#include <algorithm>

#include "nvmf/spec/status.hpp"
#include "tests/sim/seeded/scenario.hpp"

namespace nvmeofd::sim {
namespace {

using Truth = Condition::Truth;

/// With this type the reservation stays for as long as anyone is registered, and only they may write.
constexpr uint8_t reservation_type = NVME_RESERVATION_RTYPE_WEAR;
constexpr size_t reserved_volume = 1;
constexpr size_t protected_volume = 2;

uint64_t key_of(unsigned host) {
    return 0x1000 + host;
}

bool is_registered(const target::NamespaceRecord& record, unsigned host) {
    return std::ranges::count(record.reservations.registrants, key_of(host), &target::Registrant::key) > 0;
}

}  // namespace

/// The settings follow from the conditions that are imposed now.
void Scenario::apply_settings() {
    target::SubsystemSettings& subsystem = world_.subsystem();
    world_.settings.ports.clear();
    subsystem.ports.clear();
    for (target::PortSettings port : ports_) {
        if (is_imposed(listener_removed_[port.id])) continue;
        for (Volume& volume : volumes_) {
            const bool cut_off = is_imposed(volume.obstacles.inaccessible[port.id]);
            const auto usable = dice_.any_of({target::AnaState::optimized, target::AnaState::non_optimized});
            port.ana[volume.nsid] = cut_off ? target::AnaState::inaccessible : usable;
        }
        subsystem.ports.insert(port.id);
        world_.settings.ports.push_back(std::move(port));
    }
    subsystem.hosts.clear();
    for (unsigned host = 0; host < host_count_; ++host) {
        if (!is_imposed(unwelcome_.at(host))) subsystem.hosts[host_nqn(host)] = credentials_.at(host);
    }
    subsystem.namespaces.clear();
    for (Volume& volume : volumes_) {
        update_settings(volume);
        if (!is_imposed(volume.obstacles.removed)) subsystem.namespaces.push_back(volume.settings);
    }
    world_.start_applying();
}

void Scenario::update_settings(Volume& volume) {
    Obstacles& obstacles = volume.obstacles;
    target::NamespaceSettings& settings = volume.settings;
    if (is_imposed(obstacles.removed) || is_imposed(obstacles.offline)) {
        settings.disk.reset();
    } else if (!settings.disk) {
        settings.disk = volume.disk.open();
        settings.record = volume.store->saved();
        obstacles.flush_failed.set(journal_, false);
    }
    settings.read_only = is_imposed(obstacles.read_only);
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

/// Pollers have taken in new settings by the time that they next come to rest.
void Scenario::impose(Condition& condition, std::function<bool()> may_lift) {
    const auto change = [this, &condition](Truth truth) {
        journal_.note("a condition is {}", truth == Truth::yes ? "imposed" : "lifted");
        const Tick begun = condition.begin_change(journal_);
        apply_settings();
        at_next_rest_.emplace_back(
            [this, &condition, begun, truth] { condition.end_change(journal_, begun, truth); });
    };
    if (!imposed_.insert(&condition).second) return;
    change(Truth::yes);
    later([this, &condition, change, may_lift = std::move(may_lift)] {
        if (may_lift && !may_lift()) return false;
        imposed_.erase(&condition);
        change(Truth::no);
        return true;
    });
}

void Scenario::flip_ana() {
    Volume& volume = dice_.pick(volumes_);
    impose(volume.obstacles.inaccessible[dice_.pick(all_ports)]);
}

/// A disk is held exclusively, so it cannot be opened again until it has been closed.
void Scenario::take_disk_away() {
    Volume& volume = dice_.pick(volumes_);
    impose(dice_.one_in(3) ? volume.obstacles.removed : volume.obstacles.offline,
           [&volume] { return !volume.disk.is_open(); });
}

void Scenario::restrict_access() {
    Obstacles& obstacles = dice_.pick(volumes_).obstacles;
    const unsigned host = dice_.below(host_count_);
    impose(
        *dice_.any_of({&obstacles.read_only, &obstacles.masked.at(host), &obstacles.may_only_read.at(host)}));
}

void Scenario::limit_rate() {
    Volume& volume = dice_.pick(volumes_);
    volume.settings.limits.commands_per_second = dice_.any_of({0, 20, 2000});
    volume.settings.limits.bytes_per_second = dice_.any_of({size_t{0}, 2 * MiB});
    apply_settings();
    later([this, &volume] {
        volume.settings.limits = {};
        apply_settings();
        return true;
    });
}

void Scenario::remove_listener() {
    impose(listener_removed_[dice_.pick(all_ports)]);
}

void Scenario::expel_host() {
    impose(unwelcome_.at(dice_.below(host_count_)));
}

void Scenario::disconnect_controller() {
    Path* path = ready_path();
    if (!path) return;
    path->disturbed.flash(journal_);
    world_.target().disconnect(subsystem_nqn, path->controller->info().id);
}

/// A command that is lost may take effect at any time, so its change never ends.
void Scenario::change_by_command(host::Queue& queue, Order order, Condition& condition, bool value,
                                 AnswerHandler done) {
    const Tick begun = condition.begin_change(journal_);
    send_control(
        queue, std::move(order), [this, &condition, begun, value, done = std::move(done)](Answer answer) {
            if (answer.ok()) {
                condition.end_change(journal_, begun, value ? Truth::yes : Truth::no);
            } else if (answer.answered) {
                const bool refused = answer.status() & spec::status::do_not_retry;
                condition.end_change(journal_, begun, refused ? std::nullopt : std::optional(Truth::unknown));
            }
            if (done) done(std::move(answer));
        });
}

void Scenario::protect() {
    const auto set = [this](bool on) {
        Volume& volume = volumes_[protected_volume];
        if (Path* path = ready_path()) {
            change_by_command(path->controller->admin(),
                              order::set_feature(NVME_FEAT_FID_WRITE_PROTECT, on, volume.nsid),
                              volume.obstacles.write_protected, on);
        }
        return true;
    };
    set(true);
    later([set] { return set(false); });
}

void Scenario::register_all_hosts() {
    target::NamespaceRecord record{.reservations = {.type = reservation_type, .persist = true}};
    for (unsigned host = 0; host < host_count_; ++host) {
        record.reservations.registrants.push_back(
            {{host_nqn(host), identity_of(host).id}, key_of(host), true});
    }
    volumes_[reserved_volume].store->save(record);
}

/// One host takes another's registration away, and the other registers again later.
void Scenario::fence() {
    Path* path = ready_path();
    if (!path) return;
    Volume& volume = volumes_[reserved_volume];
    const unsigned victim = (path->host + dice_.between(1, host_count_ - 1)) % host_count_;
    Condition& fenced = volume.obstacles.fenced.at(victim);
    journal_.note("host {} fences host {}", path->host, victim);
    Order preempt = order::acquire(volume.nsid, NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT, reservation_type,
                                   key_of(path->host), key_of(victim));
    change_by_command(path->controller->io(0), with_any_carriage(std::move(preempt)), fenced, true,
                      [this, &volume, &fenced, victim](const Answer& answer) {
                          if (!answer.ok() || !fenced.certain()) return;
                          journal_.count("hosts fenced");
                          if (is_registered(volume.store->saved(), victim))
                              journal_.problem("a Preempt was answered before it was saved");
                      });
    later([this, &volume, &fenced, victim] {
        host::Controller& controller = *path_of(victim, dice_.pick(all_ports)).controller;
        Order again =
            order::register_key(volume.nsid, NVME_RESERVATION_RREGA_REGISTER_KEY, 0, key_of(victim));
        if (controller.ready())
            change_by_command(controller.io(0), with_any_carriage(std::move(again)), fenced, false);
        return true;
    });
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
