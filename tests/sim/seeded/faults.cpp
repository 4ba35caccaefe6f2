// What goes wrong in a seeded run: on the wire, in the NICs and on the disks.

#include "tests/sim/seeded/scenario.hpp"

namespace nvmeofd::sim {

std::optional<uint32_t> Scenario::doom_a_connection(Path& path) {
    const std::vector<uint32_t> connections = connections_of(world_, path.host, path.port);
    if (connections.empty()) return std::nullopt;
    path.disturbed.flash(journal_);
    return dice_.one_in(2) ? connections.back() : dice_.pick(connections);
}

void Scenario::drop_connection() {
    if (const auto connection = doom_a_connection(dice_.pick(paths_))) world_.fabric().drop(*connection);
}

/// At any step from the first request to the last I/O queue's Connect.
void Scenario::drop_while_connecting() {
    Path& path = dice_.pick(paths_);
    path.controller->connect();
    world_.step(dice_.below(dice_.any_of({20, 80, 400})));
    if (dice_.one_in(3)) return path.controller->connect();  // the host loses patience
    const auto connection = doom_a_connection(path);
    if (!connection) return;
    dice_.one_in(4) ? world_.fabric().black_hole(*connection) : world_.fabric().drop(*connection);
}

void Scenario::black_hole_host() {
    Path& path = dice_.pick(paths_);
    path.disturbed.flash(journal_);
    for (const uint32_t connection : connections_of(world_, path.host, path.port))
        world_.fabric().black_hole(connection);
}

void Scenario::pause_connection() {
    const std::vector<ConnectionInfo> connections = world_.fabric().connections();
    if (!connections.empty()) world_.fabric().pause(paused_.emplace_back(dice_.pick(connections).id));
}

void Scenario::reconnect() {
    dice_.pick(paths_).controller->connect();
}

void Scenario::shut_down() {
    Path* path = ready_path();
    if (!path) return;
    path->controller->shut_down({});
    later([path] { return path->controller->connect(), true; });
}

/// What Linux does when a write times out: it drops the path, with no Abort, and writes on another.
/// Here the first write is still stuck, and the second has newer data.
void Scenario::fail_over() {
    Path* old_path = ready_path();
    if (!old_path) return;
    Path& new_path = path_of(old_path->host, old_path->port == 1 ? 2 : 1);
    Volume& volume = dice_.pick(volumes_);
    const Operation write{.kind = Operation::Kind::write, .blocks = choose_blocks(volume)};

    volume.disk.stall_next(storage::Operation::write);
    for (uint64_t left = dice_.between(1, 3); left > 0; --left) submit_operation(*old_path, volume, write);
    world_.settle();
    if (dice_.one_in(2)) {
        // The target does not even learn that the host has left.
        for (const uint32_t connection : connections_of(world_, old_path->host, old_path->port)) {
            world_.fabric().black_hole(connection);
        }
    }
    old_path->controller->close();
    world_.settle();
    if (new_path.controller->ready()) submit_operation(new_path, volume, write);
    later([&volume] { return volume.disk.stall(false), true; });
    later([old_path] { return old_path->controller->connect(), true; });
}

void Scenario::fail_verbs() {
    const target::PortId port = dice_.pick(all_ports);
    const bool while_running = dice_.one_in(2);
    const Fault fault = while_running
                            ? dice_.any_of({Fault::post_send, Fault::post_receive, Fault::register_memory})
                            : static_cast<Fault>(dice_.below(static_cast<int>(Fault::ready_message) + 1));
    const std::string device =
        dice_.one_in(4) || fault == Fault::ready_message ? host_device(port) : target_device(port);
    const auto nth = static_cast<unsigned>(dice_.between(1, fault <= Fault::post_receive ? 40 : 3));
    journal_.note("fault {} on {}, call {}", static_cast<int>(fault), device, nth);
    port_in_trouble_[port].set(journal_, true);  // for good: there is no telling when it strikes
    world_.fabric().fail(fault, nth, device);
    if (!while_running) path_of(dice_.below(host_count_), port).controller->connect();
}

void Scenario::remove_device() {
    const target::PortId port = dice_.pick(all_ports);
    const std::string device = dice_.one_in(4) ? host_device(port) : target_device(port);
    journal_.note("{} is removed", device);
    const Tick begun = port_in_trouble_[port].begin_change(journal_);
    world_.fabric().remove_device(device);
    later([this, port, device, begun] {
        journal_.note("{} is back", device);
        world_.fabric().restore_device(device);
        at_next_rest_.emplace_back(
            [this, port, begun] { port_in_trouble_[port].end_change(journal_, begun, std::nullopt); });
        return true;
    });
}

void Scenario::change_address() {
    const target::PortId port = dice_.pick(all_ports);
    const Tick begun = port_in_trouble_[port].begin_change(journal_);
    world_.fabric().change_address(target_device(port));
    at_next_rest_.emplace_back(
        [this, port, begun] { port_in_trouble_[port].end_change(journal_, begun, std::nullopt); });
}

void Scenario::fail_disk() {
    using storage::Outcome;
    Volume& volume = dice_.pick(volumes_);
    if (dice_.one_in(8)) return volume.store->fail_next_save();
    const auto operation =
        static_cast<storage::Operation>(dice_.below(static_cast<int>(storage::Operation::copy) + 1));
    const Outcome outcome =
        dice_.any_of({Outcome::failed, Outcome::failed, Outcome::no_space, Outcome::gone});
    volume.disk.fail(operation, outcome, dice_.between(1, 3));
}

void Scenario::stall_disk() {
    ModelDisk& disk = dice_.pick(volumes_).disk;
    if (dice_.one_in(2)) {
        disk.stall();
    } else {
        disk.stall_next(
            dice_.any_of({storage::Operation::read, storage::Operation::write, storage::Operation::flush}));
    }
    later([&disk] { return disk.stall(false), true; });
}

}  // namespace nvmeofd::sim
