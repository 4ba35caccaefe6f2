#pragma once

#include <deque>

#include "nvmf/transport/server.hpp"
#include "rdma/provider.hpp"
#include "tests/sim/fabric/fabric.hpp"
#include "tests/sim/harness/actors.hpp"
#include "tests/sim/harness/model_disk.hpp"
#include "tests/sim/harness/wire.hpp"
#include "tests/support/doubles.hpp"
#include "tests/support/settings.hpp"

namespace nvmeofd::host {
class Host;
}

namespace nvmeofd::sim {

inline const std::string subsystem_nqn = "nqn.2026-12.io.example:disks";

/// There are two networks, numbered like the ports that listen on them: 1 and 2. Network 1 has the
/// device "target1" at 10.0.1.1 and fd00:1::1, and "host1" with an address for each host.
inline constexpr std::array<target::PortId, 2> all_ports{1, 2};
inline constexpr unsigned most_hosts = 8;
std::string target_device(target::PortId port);
std::string host_device(target::PortId port);
std::string target_address(target::PortId port);
std::string host_address(unsigned host, target::PortId port);
std::string host_nqn(unsigned host);

/// mlx5_direct, or mlx5_dv on a machine that refuses it.
inline const char* most_direct_provider() {
    return rdma::mlx5_direct_obstacle() ? "mlx5_dv" : "mlx5_direct";
}

struct WorldOptions {
    uint64_t seed = 1;
    std::array<Profile, 2> profiles{Profile::mlx5(), Profile::mlx5()};  ///< of each network's NICs
    std::array<Transport, 2> transports{};                              ///< of each network's port
    size_t io_pollers = 2;
    transport::Options transport{
        .buffer_bytes = 16 * MiB, .shared_receives = 64, .storage = {.use_io_uring = false}};
    rdma::Provider host_provider = rdma::Provider::automatic;

    /// Gives the target's pollers and its workers threads of their own. Then the seed no longer
    /// decides the order of things.
    bool threaded = false;
};

/// The target, its hosts, their disks, the fabric and the wire, taking turns in a seeded order on a clock
/// that stands still until nothing else can happen. NVMEOFD_TRACE=1 prints the log.
///
/// Its end stops the target and checks that everything was given back. Destroy its clients first.
class World {
public:
    explicit World(const WorldOptions& options = {});
    World(const World&) = delete;
    World& operator=(const World&) = delete;

    /// Calls finish() if nobody has, and then ends the process if that found anything.
    ~World();

    /// What apply() serves. It starts as both ports and one subsystem, `subsystem_nqn`, which is open
    /// to any host and has no namespace.
    test::Settings settings;
    target::SubsystemSettings& subsystem() { return settings.subsystems.at(0); }
    target::NamespaceSettings& namespace_settings(uint32_t nsid);

    /// Adds it to subsystem(), on a new disk. Neither calls apply().
    ModelDisk& add_namespace(uint32_t nsid, uint64_t bytes = 4 * MiB, uint32_t block_size = 512);
    ModelDisk& add_disk(uint64_t bytes);

    /// Hands what has changed in `settings` to the target, and the ports to the server. The first also
    /// settles.
    void apply();
    void start_applying();

    /// The halves of start_applying(). The caller gives the update to the target.
    target::Update take_update();
    void start_listening();

    /// Takes at most that many steps. False once nothing can happen until time passes.
    bool step(size_t count = 1);
    void settle();
    /// Lets time pass, and settles at every timer on the way.
    void advance(Duration time);
    /// Stops at the very step that makes it true, with time passing as needed. False after `limit`.
    bool run_until(const std::function<bool()>& condition, Duration limit = std::chrono::seconds(60));

    transport::Report report();
    std::vector<target::Usage> usage();

    /// Like a restart of the daemon. Disks and `settings` stay; the new target needs apply(). With
    /// `keeps_connections` they go to `saved`, and that apply() resumes them.
    void stop_target(Duration grace = std::chrono::seconds(1), bool keeps_connections = false);
    void start_target();
    transport::SavedConnections saved;

    /// These pass a connection's number on to the fabric or the wire.
    std::vector<uint32_t> connections(const std::string& source = {});
    void drop(uint32_t connection);
    void black_hole(uint32_t connection);
    void pause(uint32_t connection, bool paused = true);
    void time_out();

    /// That of the network which has this address of the target.
    Transport transport_at(const Address& target) const;

    /// Returns what is wrong: leaks, and misuse of the fabric. The world is of no use afterwards.
    std::vector<std::string> finish();

    /// What the product has logged.
    std::vector<std::string> log() const;
    static bool tracing();

    Fabric& fabric() { return *fabric_; }
    Wire& wire() { return *wire_; }
    test::ManualClock& clock() { return clock_; }
    Random& random() { return random_; }
    Jobs& workers() { return jobs_; }
    target::Target& target() { return *target_; }
    transport::Server& server() { return *server_; }
    host::Host& hosts() { return *hosts_; }
    Loop& listener_loop() { return loops_.at(0); }
    Loop& admin_loop() { return loops_.at(1); }
    Loop& io_loop(size_t index) { return loops_.at(2 + index); }

    /// Runs whenever a step finds that nothing can happen.
    std::function<void()> on_rest;

private:
    struct Runner {
        Actor step;
        unsigned pace;
    };

    void add_network(target::PortId port);
    void capture_log();
    std::vector<Actor> target_actors();
    void add_runner(Actor actor);
    bool step_once();
    void pass_time(Time limit);
    void let_go();

    template <class Result, class Ask>
    Result await(Ask ask);

    const WorldOptions options_;
    const size_t descriptors_before_;
    Dice dice_;
    test::ManualClock clock_;
    test::SeededRandom random_;
    test::SeededRandom host_random_;
    mutable std::mutex log_mutex_;
    std::vector<std::string> log_;

    std::optional<Fabric> fabric_;
    std::optional<Wire> wire_;
    std::deque<ModelDisk> disks_;
    Jobs jobs_;
    std::deque<Loop> loops_;
    std::optional<Loop> host_loop_;
    std::unique_ptr<host::Host> hosts_;
    std::optional<target::Target> target_;
    test::Settings applied_;  ///< what target_ has
    std::optional<transport::Server> server_;
    std::optional<Crew> crew_;

    std::vector<Runner> runners_;
    unsigned total_pace_ = 0;
    uint64_t steps_at_this_time_ = 0;
};

}  // namespace nvmeofd::sim
