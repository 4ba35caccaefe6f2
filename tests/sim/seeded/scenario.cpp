#include "tests/sim/seeded/scenario.hpp"

#include <algorithm>

#include "core/endpoint.hpp"
#include "nvmf/target/limits.hpp"

namespace nvmeofd::sim {
namespace {

constexpr unsigned actions_in_a_run = 120;

/// Longer than the target keeps a silent discovery host. It costs nothing, as the clock jumps.
constexpr Duration timeout = std::chrono::seconds(200);

Profile choose_profile(Dice& dice, const std::string& provider) {
    static const std::vector<Profile> drivers = Profile::every_driver();
    Profile profile = dice.one_in(2) ? dice.pick(drivers)
                                     : dice.any_of({Profile::mlx5(), Profile::rxe(), Profile::iwarp()});
    if (provider.starts_with("mlx5") || (provider == "verbs_ex" && !profile.has_extended_verbs))
        profile = Profile::mlx5();
    if (dice.one_in(4)) profile.resizes_cq = false;
    if (dice.one_in(6)) profile.max_srq_wr = 0;
    if (dice.one_in(6)) profile.max_inline = 0;
    if (dice.one_in(4)) profile.read_depth = 1;
    return profile;
}

void retry(Path& path) {
    if (path.controller->failure()) path.controller->connect();
}

}  // namespace

RunResult run_seed(uint64_t seed, bool threaded) {
    return Scenario(seed, threaded).run();
}

Scenario::Scenario(uint64_t seed, bool threaded)
    : dice_(Dice::scramble(seed)),
      journal_(World::tracing()),
      world_options_(choose_world(seed, threaded)),
      world_(world_options_),
      host_count_(dice_.between(2, 4)),
      ports_(world_.settings.ports) {
    world_.on_rest = [this] { note_rest(); };
    world_.subsystem().allow_any_host = false;
    add_model(target::limits::transfer_bytes + 64 * KiB, 512);
    add_model(256 * KiB, 4096);
    add_model(192 * KiB, 512);
    register_all_hosts();
    Endpoint& second = ports_[1].endpoint;
    if (dice_.one_in(4)) second = {"0.0.0.0", default_port + 1, second.transport};
    if (dice_.one_in(2)) world_.settings.referrals = {{target_address(2), second.port, second.transport}};
    for (target::PortSettings& port : ports_) port.tls = port.endpoint.is_tcp() ? Tls::optional : Tls::off;
    for (unsigned host = 0; host < host_count_; ++host) add_host(host);
    apply_settings();
    world_.settle();
    for (Path& path : paths_) open(path);
}

WorldOptions Scenario::choose_world(uint64_t seed, bool threaded) {
    WorldOptions options{.seed = seed, .io_pollers = dice_.between(1, 3), .threaded = threaded};
    options.transport.provider =
        dice_.any_of({"auto", "verbs", "verbs_ex", "mlx5_dv", most_direct_provider()});
    options.transport.shared_receives = dice_.any_of({8, 32, 128});
    for (Profile& profile : options.profiles) profile = choose_profile(dice_, options.transport.provider);
    // One process has one library, and the older release's settings work with the newer's habits.
    options.transport.drivers.rdma_core =
        rdma::Version{std::min(options.profiles[0].rdma_core, options.profiles[1].rdma_core), 0};
    if (dice_.one_in(2)) options.host_provider = *rdma::parse_provider(options.transport.provider);
    // The first network is on TCP only if both are.
    if (dice_.one_in(3))
        options.transports = {dice_.any_of({Transport::rdma, Transport::tcp}), Transport::tcp};
    options.transport.sockets_use_io_uring = dice_.one_in(2);
    journal_.note("provider {} on {} and {}; {} and {}; {} pollers", options.transport.provider,
                  options.profiles[0].name, options.profiles[1].name, name_of(options.transports[0]),
                  name_of(options.transports[1]), options.io_pollers);
    return options;
}

std::vector<const Scenario::Action*> Scenario::choose_actions() {
    static constexpr Action load{"submit some", &Scenario::submit_some, 40};
    static const std::vector<Action> others{
        {"submit large", &Scenario::submit_large, 1},
        {"ask admin", &Scenario::ask_admin, 4},
        {"discover", &Scenario::discover, 1},
        {"abort", &Scenario::abort_recent, 4},
        {"drop connection", &Scenario::drop_connection, 3},
        {"drop while connecting", &Scenario::drop_while_connecting, 3},
        {"black-hole host", &Scenario::black_hole_host, 1},
        {"pause connection", &Scenario::pause_connection, 3},
        {"reconnect", &Scenario::reconnect, 2},
        {"shut down", &Scenario::shut_down, 1},
        {"fail over", &Scenario::fail_over, 3},
        {"restart target", &Scenario::restart_target, 2},
        {"fail verbs", &Scenario::fail_verbs, 4},
        {"remove device", &Scenario::remove_device, 1},
        {"change address", &Scenario::change_address, 1},
        {"fail disk", &Scenario::fail_disk, 3},
        {"stall disk", &Scenario::stall_disk, 3},
        {"flip ANA", &Scenario::flip_ana, 2},
        {"take disk away", &Scenario::take_disk_away, 3},
        {"replace identity", &Scenario::replace_identity, 1},
        {"restrict access", &Scenario::restrict_access, 3},
        {"limit rate", &Scenario::limit_rate, 2},
        {"remove listener", &Scenario::remove_listener, 1},
        {"expel host", &Scenario::expel_host, 1},
        {"disconnect controller", &Scenario::disconnect_controller, 1},
        {"protect", &Scenario::protect, 1},
        {"fence", &Scenario::fence, 3},
        {"rotate key", &Scenario::rotate_key, 1},
    };
    std::vector<const Action*> lots(load.weight, &load);
    const unsigned rarity = dice_.any_of({2, 3, 6});
    for (const Action& action : others) {
        if (dice_.one_in(rarity)) lots.insert(lots.end(), action.weight, &action);
    }
    return lots;
}

void Scenario::add_model(uint64_t bytes, uint32_t block_size) {
    const auto nsid = static_cast<uint32_t>(models_.size() + 1);
    ModelDisk& disk = world_.add_disk(bytes);
    disk.offloads_copy = dice_.one_in(2);
    disk.discards = !dice_.one_in(4);
    disk.geometry.discard_zeroes = disk.discards && dice_.one_in(2);
    disk.reports_zeroes = dice_.one_in(2);
    ModelNamespace& model = models_.emplace_back(journal_, disk, nsid, block_size);
    model.settings = {.nsid = nsid,
                      .identity = world_.random().make<target::Identity>(),
                      .block_size = block_size,
                      .geometry = disk.geometry,
                      .store = model.store,
                      .ana_group = nsid};
}

void Scenario::add_host(unsigned host) {
    if (host == 0 && dice_.one_in(2)) credentials_[host] = choose_credentials();
    if (host == 2 && dice_.one_in(2))
        tls_credentials_[host] = {auth::Key::generate(auth::tls_format, world_.random())};
    for (const target::PortId port : all_ports) {
        Path& path = paths_.emplace_back();
        path.host = host;
        path.port = port;
    }
}

void Scenario::open(Path& path) {
    host::ControllerOptions options = options_of(path.host, path.port);
    options.route.target = options.route.target.with_port(ports_.at(path.port - 1).endpoint.port);
    options.route.transport = world_.transport_at(options.route.target);
    if (options.route.is_tcp())
        options.route.tcp = {dice_.one_in(2), dice_.one_in(2), tls_credentials_.at(path.host)};
    options.credentials = credentials_.at(path.host);
    options.io_queues = dice_.between(1, 3);
    options.depth = dice_.any_of({2, 7, 32, 127});
    options.timeout = 10 * timeout;
    options.reconnects = 8;  // or an eager host would spend most of the run knocking
    options.reconnect_delay = std::chrono::milliseconds(dice_.any_of({5, 300}));

    host::ControllerEvents events;
    events.ready = [this, &path] {
        journal_.count("associations");
        if (path.controller->options().route.is_tcp())
            journal_.count(tls_credentials_.at(path.host) ? "associations with TLS"
                                                          : "associations on plain TCP");
        for (ModelNamespace& model : models_) {
            if (model.being_replaced) model.obstacles.replaced[{path.host, path.port}].doubt(journal_);
        }
    };
    events.failed = [this, &path](const host::Failure& failure, bool reconnecting) {
        judge_failure(path, failure);
        path.controller_id.reset();
        if (!reconnecting) later([&path] { return retry(path), true; });
    };
    events.notice = [this](uint32_t) { journal_.count("asynchronous events"); };
    if (path.controller) {
        // Destroying a controller drops its callbacks, so let it call those of its commands first.
        path.controller->close();
        world_.settle();
    }
    path.controller_id.reset();
    path.controller.emplace(world_.hosts(), std::move(options), std::move(events)).connect();
}

bool Scenario::is_shut_out(const Path& path, Tick since) {
    return unwelcome_.at(path.host).possible_since(since) ||
           listener_removed_[path.port].possible_since(since);
}

bool Scenario::may_end(const Path& path, Tick since) {
    return is_shut_out(path, since) || path.disturbed.possible_since(since) ||
           port_in_trouble_[path.port].possible_since(since);
}

/// Whatever is done to one host or one port, the others notice nothing.
void Scenario::judge_failure(Path& path, const host::Failure& failure) {
    journal_.note("host {} on port {}: {}", path.host, path.port, failure.reason);
    journal_.count("associations that failed");
    const Tick since = std::exchange(path.last_failure, journal_.tick());
    if (failure.lasting && !is_shut_out(path, since)) {
        return journal_.problem("promise 6: host {} was refused for good: {}", path.host, failure.reason);
    }
    // A listener that was lost takes its time to come back.
    const bool unreachable =
        failure.step < host::Step::fabrics_connect && port_in_trouble_[path.port].possible_since(0);
    if (unreachable || may_end(path, since)) return;
    journal_.problem("host {} lost port {} for no reason: {}", path.host, path.port, failure.reason);
}

Path* Scenario::ready_path() {
    const size_t first = dice_.below(paths_.size());
    for (size_t tried = 0; tried < paths_.size(); ++tried) {
        Path& path = paths_[(first + tried) % paths_.size()];
        if (path.controller->ready()) return &path;
    }
    return nullptr;
}

RunResult Scenario::run() {
    const std::vector<const Action*> lots = choose_actions();
    if (!dice_.one_in(4)) world_.settle();
    for (; actions_done_ < actions_in_a_run && journal_.problems.empty(); ++actions_done_) {
        const Action& action = *dice_.pick(lots);
        journal_.note("-- {}", action.name);
        journal_.count(action.name);
        (this->*action.perform)();
        let_things_happen();
        undo_until(actions_done_);
    }
    // Some runs stop the target in the thick of it.
    if (journal_.problems.empty() && !dice_.one_in(8)) wind_down();

    journal_.note("-- stop");
    target_is_down_ = true;
    for (const target::PortId port : all_ports) port_in_trouble_[port].set(journal_, true);
    world_.stop_target(std::chrono::milliseconds(dice_.any_of({0, 1000})));
    discovery_.reset();
    paths_.clear();
    for (ModelNamespace& model : models_) model.settings = {};
    journal_.fingerprint.add(world_.fabric().fingerprint());
    for (const std::string& problem : world_.finish()) journal_.problem("{}", problem);
    return {std::move(journal_.problems), std::move(journal_.tally), journal_.fingerprint.value()};
}

void Scenario::let_things_happen() {
    world_.step(dice_.below(dice_.any_of({1, 8, 40, 200})));
    if (dice_.one_in(4)) world_.clock().advance(std::chrono::microseconds(dice_.below(2000)));
    if (!dice_.one_in(8)) return;
    resume_connections();
    const bool long_wait = dice_.one_in(8);
    world_.advance(std::chrono::milliseconds(dice_.below(long_wait ? 7000 : 30)));
    if (long_wait) world_.time_out();
}

void Scenario::resume_connections() {
    for (const uint32_t connection : std::exchange(paused_, {})) world_.pause(connection, false);
}

void Scenario::note_rest() {
    for (const std::function<void()>& act : std::exchange(at_next_rest_, {})) act();
    for (ModelNamespace& model : models_) {
        model.note_rest();
        if (!target_is_down_) check_record(model);
    }
}

void Scenario::later(std::function<bool()> attempt) {
    undos_.push_back(
        {actions_done_ + static_cast<unsigned>(dice_.below(dice_.any_of({2, 10, 30}))), std::move(attempt)});
}

/// Returns whether nothing is left to undo.
bool Scenario::undo_until(unsigned due) {
    undos_.remove_if([&](const Undo& undo) { return undo.due <= due && undo.attempt(); });
    return undos_.empty();
}

void Scenario::expect(const char* what, const std::function<bool()>& condition) {
    journal_.note("-- expect that {}", what);
    for (const Time end = world_.clock().now() + timeout; journal_.problems.empty();) {
        world_.settle();
        if (condition()) return;
        if (world_.clock().now() > end) return journal_.problem("it never came about that {}", what);
        world_.time_out();
        world_.advance(std::chrono::milliseconds(250));
    }
}

/// Once the faults have stopped, everything has to work again.
void Scenario::wind_down() {
    resume_connections();
    world_.fabric().cancel_faults();
    for (ModelNamespace& model : models_) {
        model.disk.cancel_faults();
        model.store->fail_next_save(false);
    }
    expect("every disk that was taken away is closed", [this] { return undo_until(UINT32_MAX); });
    expect("every command ends", [this] { return outstanding_ == 0 && !discovering_; });
    expect("every drain ends", [this] {
        return std::ranges::all_of(drains_,
                                   [](const auto& done) { return done->load(std::memory_order_relaxed); });
    });
    for (Path& path : paths_) {
        if (!path.controller->ready()) open(path);
    }
    expect("every host is connected", [this] {
        std::ranges::for_each(paths_, retry);
        world_.settle();
        return std::ranges::all_of(paths_, [](const Path& path) { return path.controller->ready(); });
    });
    if (!journal_.problems.empty()) return;

    for (ModelNamespace& model : models_) {
        const uint64_t count = std::min<uint64_t>(model.blocks(), 256 * KiB / model.block_size);
        submit_operation(dice_.pick(paths_), model, {.blocks = {0, static_cast<uint32_t>(count)}});
    }
    expect("the last reads end", [this] { return outstanding_ == 0; });
    check_nothing_is_in_doubt();
    if (journal_.problems.empty() && dice_.one_in(8)) check_isolation();
    check_all_is_back();
}

/// A condition that stays in doubt would let any outcome pass for the rest of a run.
void Scenario::check_nothing_is_in_doubt() {
    for (const ModelNamespace& model : models_) {
        if (model.obstacles.any_in_doubt())
            journal_.problem("the model has lost track of namespace {}", model.nsid);
    }
    for (const auto& [port, trouble] : port_in_trouble_) {
        if (trouble.in_doubt()) journal_.problem("the model has lost track of port {}", port);
    }
}

void Scenario::check_all_is_back() {
    for (Path& path : paths_) path.controller->close();
    discovery_.reset();
    expect("the target lets go of every connection", [this] {
        return world_.fabric().census().queue_pairs == 0 && world_.wire().connections().empty() &&
               world_.report().connections.empty() && world_.target().controllers().empty();
    });
    for (const target::Usage& usage : world_.usage()) {
        if (usage.activity.in_flight)
            journal_.problem("namespace {} still has commands in flight", usage.nsid);
    }
    for (const transport::BufferUsage& buffers : world_.report().buffers) {
        if (buffers.allocated > buffers.cap) journal_.problem("promise 5: the buffers outgrew their cap");
    }
    for (const target::PortId port : all_ports) {
        const Counters counters = world_.fabric().counters(target_device(port));
        if (counters.reads_beyond_depth) journal_.problem("a READ beyond the depth held up a send queue");
        if (counters.purged_receives)
            journal_.problem("a queue pair was destroyed before its receives were collected");
    }
}

}  // namespace nvmeofd::sim
