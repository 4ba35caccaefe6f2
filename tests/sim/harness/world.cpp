#include "tests/sim/harness/world.hpp"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "core/log.hpp"
#include "nvmf/host/host.hpp"
#include "tests/sim/fabric/quiet_lock.hpp"

namespace nvmeofd::sim {
namespace {

/// Far more than any test needs between two moves of the clock.
constexpr uint64_t livelock_steps = 20'000'000;

size_t count_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace

std::string target_device(target::PortId port) {
    return fmt::format("target{}", port);
}

std::string host_device(target::PortId port) {
    return fmt::format("host{}", port);
}

std::string target_address(target::PortId port) {
    return fmt::format("10.0.{}.1", port);
}

std::string host_address(unsigned host, target::PortId port) {
    return fmt::format("10.0.{}.{}", port, 10 + host);
}

std::string host_nqn(unsigned host) {
    return fmt::format("nqn.2026-12.io.example:host{}", host);
}

World::World(const WorldOptions& options)
    : options_(options),
      descriptors_before_(count_descriptors()),
      dice_(options.seed),
      random_(dice_.next()),
      host_random_(dice_.next()),
      fabric_(std::in_place, dice_.next()),
      wire_(std::in_place, Dice::scramble(options.seed)),
      jobs_(dice_.next()),
      host_loop_(std::in_place, clock_) {
    capture_log();
    settings.subsystems.push_back({.nqn = subsystem_nqn, .serial = "SIMULATED", .allow_any_host = true});
    for (const target::PortId port : all_ports) add_network(port);
    for (size_t index = 0; index < 2 + options.io_pollers; ++index) loops_.emplace_back(clock_);
    hosts_ = std::make_unique<host::Host>(host_loop_->poller(), host_random_,
                                          host::HostOptions{.provider = options.host_provider});

    add_runner([this] { return host_loop_->step(); });
    add_runner([this] {
        uint64_t steps = 0;
        for (const uint64_t burst = dice_.between(1, 8); steps < burst && fabric_->step();) ++steps;
        return steps > 0;
    });
    if (std::ranges::count(options.transports, Transport::tcp)) add_runner([this] { return wire_->step(); });
    if (!options.threaded) {
        for (Actor& actor : target_actors()) add_runner(std::move(actor));
    }
    start_target();
}

World::~World() {
    if (!fabric_) return;
    const std::vector<std::string> problems = finish();
    for (const std::string& problem : problems) fmt::print(stderr, "{}\n", problem);
    if (!problems.empty()) std::abort();
}

void World::add_network(target::PortId port) {
    const Profile& profile = options_.profiles.at(port - 1);
    std::vector<std::string> host_addresses{fmt::format("fd00:{}::10", port)};
    for (unsigned host = 0; host < most_hosts; ++host) host_addresses.push_back(host_address(host, port));
    fabric_->add_device(target_device(port), profile,
                        {target_address(port), fmt::format("fd00:{}::1", port)});
    fabric_->add_device(host_device(port), profile, host_addresses);
    for (const std::string& address : host_addresses) wire_->add_address(address);
    for (const std::string& address : {target_address(port), fmt::format("fd00:{}::1", port)})
        wire_->add_address(address);
    settings.ports.push_back(
        {.id = port, .endpoint = {target_address(port), default_port, options_.transports.at(port - 1)}});
    subsystem().ports.insert(port);
}

Transport World::transport_at(const Address& target) const {
    return options_.transports.at(target.ip() == target_address(2) || target.ip() == "fd00:2::1");
}

std::vector<uint32_t> World::connections(const std::string& source) {
    std::vector<uint32_t> numbers = wire_->connections(source);
    for (const ConnectionInfo& connection : fabric_->connections()) {
        if (source.empty() || connection.source_address == source) numbers.push_back(connection.id);
    }
    return numbers;
}

void World::drop(uint32_t connection) {
    connection >= Wire::first_id ? wire_->drop(connection) : fabric_->drop(connection);
}

void World::black_hole(uint32_t connection) {
    connection >= Wire::first_id ? wire_->black_hole(connection) : fabric_->black_hole(connection);
}

void World::pause(uint32_t connection, bool paused) {
    connection >= Wire::first_id ? wire_->pause(connection, paused) : fabric_->pause(connection, paused);
}

void World::time_out() {
    fabric_->time_out();
    wire_->time_out();
}

bool World::tracing() {
    static const bool wanted = std::getenv("NVMEOFD_TRACE") != nullptr;
    return wanted;
}

void World::capture_log() {
    log::set_level(tracing() ? log::Level::debug : log::Level::info);
    log::set_sink([this](log::Level level, std::string_view line) {
        const QuietLock lock(log_mutex_);
        if (tracing()) fmt::print(stderr, "    log: {}\n", line);
        if (level != log::Level::debug) log_.emplace_back(line);
    });
}

std::vector<std::string> World::log() const {
    const QuietLock lock(log_mutex_);
    return log_;
}

std::vector<Actor> World::target_actors() {
    std::vector<Actor> actors{[this] { return jobs_.step(); }};
    for (Loop& loop : loops_) actors.emplace_back([&loop] { return loop.step(); });
    return actors;
}

/// Paces differ widely, so that in some worlds the listener lags, in others a disk or the wire.
void World::add_runner(Actor actor) {
    runners_.push_back({std::move(actor), dice_.any_of({1U, 4U, 8U, 32U})});
    total_pace_ += runners_.back().pace;
}

target::NamespaceSettings& World::namespace_settings(uint32_t nsid) {
    const auto found = std::ranges::find(subsystem().namespaces, nsid, &target::NamespaceSettings::nsid);
    NVMEOFD_ASSERT(found != subsystem().namespaces.end());
    return *found;
}

ModelDisk& World::add_disk(uint64_t bytes) {
    ModelDisk& disk = disks_.emplace_back(bytes, dice_.next());
    add_runner([&disk] { return disk.step(); });
    return disk;
}

ModelDisk& World::add_namespace(uint32_t nsid, uint64_t bytes, uint32_t block_size) {
    ModelDisk& disk = add_disk(bytes);
    subsystem().namespaces.push_back({.nsid = nsid,
                                      .identity = random_.make<target::Identity>(),
                                      .block_size = block_size,
                                      .geometry = disk.geometry,
                                      .disk = disk.open()});
    return disk;
}

target::Update World::take_update() {
    return test::update_between(std::exchange(applied_, settings), settings);
}

void World::start_applying() {
    target_->apply(take_update());
    start_listening();
}

void World::start_listening() {
    std::vector<transport::ListenerSettings> listeners;
    for (const target::PortSettings& port : settings.ports) {
        listeners.push_back({port.id, port.endpoint, port.tls,
                             port.endpoint.is_tcp() ? default_discovery_port : uint16_t{0}});
    }
    if (!saved.associations.empty()) server_->resume(std::exchange(saved, {}), listeners);
    server_->listen(std::move(listeners), [](const std::vector<transport::ListenerState>&) {});
}

void World::apply() {
    start_applying();
    settle();
}

bool World::step_once() {
    NVMEOFD_ASSERT(++steps_at_this_time_ < livelock_steps);
    // Drawn by pace, without replacement, until one has something to do.
    unsigned pace_left = total_pace_;
    for (auto untried = runners_.begin(); untried != runners_.end(); ++untried) {
        auto drawn = untried;
        for (uint64_t lot = dice_.below(pace_left); lot >= drawn->pace; ++drawn) lot -= drawn->pace;
        std::iter_swap(untried, drawn);
        if (untried->step()) return true;
        pace_left -= untried->pace;
    }
    if (crew_ && crew_->await_news()) return true;
    if (on_rest) on_rest();
    return false;
}

bool World::step(size_t count) {
    host_loop_->wake();  // a test submits from outside the hosts' turns
    for (; count > 0; --count) {
        if (!step_once()) return false;
    }
    return true;
}

void World::settle() {
    step(SIZE_MAX);
}

void World::pass_time(Time limit) {
    const Time now = clock_.now();
    Time next = std::min(limit, host_loop_->deadline());
    for (const Loop& loop : loops_) {
        if (loop.deadline() > now) next = std::min(next, loop.deadline());  // a held loop's stays behind
    }
    clock_.advance(std::max(next - now, Duration(1)));
    steps_at_this_time_ = 0;
}

bool World::run_until(const std::function<bool()>& condition, Duration limit) {
    const Time end = clock_.now() + limit;
    host_loop_->wake();
    while (!condition()) {
        if (step_once()) continue;
        if (clock_.now() >= end) return condition();
        pass_time(end);
    }
    return true;
}

void World::advance(Duration time) {
    run_until([] { return false; }, time);
}

template <class Result, class Ask>
Result World::await(Ask ask) {
    Result result;
    std::atomic<bool> answered = false;
    ask([&](Result answer) {
        result = std::move(answer);
        answered = true;
    });
    NVMEOFD_ASSERT(run_until([&] { return answered.load(); }));
    return result;
}

transport::Report World::report() {
    return await<transport::Report>([&](auto done) { server_->report(done); });
}

std::vector<target::Usage> World::usage() {
    return await<std::vector<target::Usage>>([&](auto done) { target_->collect_usage(done); });
}

void World::start_target() {
    transport::Pollers pollers{.listener = &listener_loop().poller(), .admin = &admin_loop().poller()};
    for (size_t index = 0; index < options_.io_pollers; ++index)
        pollers.io.push_back({&io_loop(index).poller()});
    target_.emplace(clock_, random_, jobs_);
    server_.emplace(*target_, pollers, options_.transport);
    for (Loop& loop : loops_) loop.wake();
    if (options_.threaded) crew_.emplace(target_actors());
}

void World::let_go() {
    jobs_.hold(false);
    for (Loop& loop : loops_) loop.hold(false);
    for (ModelDisk& disk : disks_) disk.stall(false);
}

void World::stop_target(Duration grace, bool keeps_connections) {
    let_go();
    std::atomic<bool> became_idle = false;
    const transport::OnSaved keep = [this](transport::SavedConnections kept) { saved = std::move(kept); };
    server_->stop(
        grace, [] {}, [&] { became_idle = true; }, keeps_connections ? keep : nullptr);
    NVMEOFD_ASSERT(run_until([&] { return became_idle.load(); }, grace + std::chrono::seconds(60)));
    settle();
    crew_.reset();
    server_.reset();
    target_.reset();
    applied_ = {};
}

std::vector<std::string> World::finish() {
    if (server_) stop_target();
    settings = {};
    saved = {};
    hosts_.reset();
    while (jobs_.step()) {
    }
    runners_.clear();
    loops_.clear();
    host_loop_.reset();

    std::vector<std::string> problems = fabric_->take_violations();
    if (const Census left = fabric_->census(); left != Census{}) {
        problems.push_back((std::ostringstream() << "left on the fabric: " << left).str());
    }
    if (std::ranges::any_of(disks_, &ModelDisk::is_open)) problems.emplace_back("a disk was never closed");
    fabric_.reset();
    wire_.reset();
    if (const size_t now = count_descriptors(); now != descriptors_before_) {
        problems.push_back(
            fmt::format("{} descriptors are open, and {} were before", now, descriptors_before_));
    }
    log::set_sink({});
    return problems;
}

}  // namespace nvmeofd::sim
