// What goes wrong in a seeded run: on the wire, in the NICs and on the disks.

#include "nvmf/target/limits.hpp"
#include "tests/sim/seeded/scenario.hpp"

namespace nvmeofd::sim {

std::optional<uint32_t> Scenario::doom_a_connection(Path& path) {
    const std::vector<uint32_t> connections = connections_of(world_, path.host, path.port);
    if (connections.empty()) return std::nullopt;
    path.disturbed.flash(journal_);
    return dice_.one_in(2) ? connections.back() : dice_.pick(connections);
}

void Scenario::drop_connection() {
    if (const auto connection = doom_a_connection(dice_.pick(paths_))) world_.drop(*connection);
}

/// At any step from the first request to the last I/O queue's Connect.
void Scenario::drop_while_connecting() {
    Path& path = dice_.pick(paths_);
    path.controller->connect();
    world_.step(dice_.below(dice_.any_of({20, 80, 400})));
    if (dice_.one_in(3)) return path.controller->connect();  // the host loses timeout
    const auto connection = doom_a_connection(path);
    if (!connection) return;
    dice_.one_in(4) ? world_.black_hole(*connection) : world_.drop(*connection);
}

void Scenario::black_hole_host() {
    Path& path = dice_.pick(paths_);
    path.disturbed.flash(journal_);
    for (const uint32_t connection : connections_of(world_, path.host, path.port))
        world_.black_hole(connection);
}

void Scenario::pause_connection() {
    const std::vector<uint32_t> connections = world_.connections();
    if (!connections.empty()) world_.pause(paused_.emplace_back(dice_.pick(connections)));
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
    ModelNamespace& model = dice_.pick(models_);
    const Operation write{.kind = Operation::Kind::write, .blocks = choose_blocks(model)};

    model.disk.stall_next(storage::Operation::write);
    for (uint64_t left = dice_.between(1, 3); left > 0; --left) submit_operation(*old_path, model, write);
    world_.settle();
    if (dice_.one_in(2)) {
        // The target does not even learn that the host has left.
        for (const uint32_t connection : connections_of(world_, old_path->host, old_path->port)) {
            world_.black_hole(connection);
        }
    }
    old_path->controller->close();
    world_.settle();
    if (new_path.controller->ready()) submit_operation(new_path, model, write);
    later([&model] { return model.disk.stall(false), true; });
    later([old_path] { return old_path->controller->connect(), true; });
}

/// The next target resumes the plain TCP controllers that came to rest. The data has to be right either way.
void Scenario::restart_target() {
    // A drain that has not ended when its target stops never does.
    for (ModelNamespace& model : models_) model.disk.stall(false);
    const auto is_done = [](const auto& done) { return done->load(std::memory_order_relaxed); };
    if (!world_.run_until([&] { return std::ranges::all_of(drains_, is_done); })) return;

    for (const target::PortId port : all_ports) port_in_trouble_[port].begin_spell(journal_);
    target_is_down_ = true;
    world_.stop_target(std::chrono::milliseconds(dice_.any_of({0, 1000, 1000})), true);
    for (const transport::SavedAssociation& association : world_.saved.associations) {
        journal_.count("controllers handed over");
        for (const transport::SavedConnection& connection : association.connections) {
            if (connection.queue.id && !connection.capsules.empty())
                journal_.count("queues handed over with commands");
        }
    }
    if (dice_.one_in(8)) world_.advance(transport::SavedConnections::lifetime + std::chrono::milliseconds(1));
    world_.start_target();
    for (ModelNamespace& model : models_) model.settings.record = model.store->saved();
    apply_settings();
    target_is_down_ = false;
    for (const target::PortId port : all_ports) end_trouble_at_rest(port);
}

void Scenario::end_trouble_at_rest(target::PortId port) {
    at_next_rest_.emplace_back([this, port] { port_in_trouble_[port].end_spell(journal_); });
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
    port_in_trouble_[port].begin_spell(journal_);
    world_.fabric().fail(fault, nth, device);
    later([this, port] {
        world_.fabric().cancel_faults();
        end_trouble_at_rest(port);
        return true;
    });
    if (!while_running) path_of(dice_.below(host_count_), port).controller->connect();
}

void Scenario::remove_device() {
    const target::PortId port = dice_.pick(all_ports);
    const std::string device = dice_.one_in(4) ? host_device(port) : target_device(port);
    journal_.note("{} is removed", device);
    port_in_trouble_[port].begin_spell(journal_);
    world_.fabric().remove_device(device);
    later([this, port, device] {
        journal_.note("{} is back", device);
        world_.fabric().restore_device(device);
        end_trouble_at_rest(port);
        return true;
    });
}

void Scenario::change_address() {
    const target::PortId port = dice_.pick(all_ports);
    port_in_trouble_[port].begin_spell(journal_);
    world_.fabric().change_address(target_device(port));
    end_trouble_at_rest(port);
}

void Scenario::fail_disk() {
    using storage::Outcome;
    ModelNamespace& model = dice_.pick(models_);
    if (dice_.one_in(8)) return model.store->fail_next_save();
    const auto operation =
        static_cast<storage::Operation>(dice_.below(static_cast<int>(storage::Operation::copy) + 1));
    const Outcome outcome =
        dice_.any_of({Outcome::failed, Outcome::failed, Outcome::no_space, Outcome::gone});
    model.disk.fail(operation, outcome, dice_.between(1, 3));
}

void Scenario::stall_disk() {
    ModelDisk& disk = dice_.pick(models_).disk;
    if (dice_.one_in(2)) {
        disk.stall();
    } else {
        disk.stall_next(
            dice_.any_of({storage::Operation::read, storage::Operation::write, storage::Operation::flush}));
    }
    later([&disk] { return disk.stall(false), true; });
}

/// One disk hangs under reads that would fill a poller's buffers, and another is still read at once.
/// Coming last, this also shows a share that the run's faults have left miscounted.
void Scenario::check_isolation() {
    constexpr unsigned keyless_host = 1;
    constexpr uint32_t largest = target::limits::transfer_bytes;
    ModelNamespace& hung = models_.front();
    const ModelNamespace& healthy = models_.back();
    journal_.note("-- check isolation");
    world_.advance(
        std::chrono::seconds(1));  // a pool does not grow for this long after a failed registration
    host::ControllerOptions options = options_of(keyless_host);
    Client greedy(world_, options);
    options.io_queues = static_cast<uint16_t>(2 * world_options_.io_pollers);
    Client neighbour(world_, options);
    if (!greedy.ready() || !neighbour.ready()) return journal_.problem("a host could not connect at the end");

    hung.disk.stall();
    for (size_t asked = 0; asked < world_options_.transport.buffer_bytes; asked += largest)
        greedy.start_io(order::read(hung.nsid, {0, largest / hung.block_size}, hung.block_size));
    world_.settle();
    for (size_t queue = 0; queue < options.io_queues; ++queue) {
        Pending read = neighbour.start_io(order::read(healthy.nsid, {0, 256}, healthy.block_size), queue);
        world_.settle();
        if (!read.ended() || !read.wait().ok())
            journal_.problem("promise 5: a hung disk held up a read of another");
    }
    journal_.count("hung disks beside healthy ones");
    hung.disk.stall(false);
}

}  // namespace nvmeofd::sim
