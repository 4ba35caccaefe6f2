#pragma once

#include "nvmf/host/discovery.hpp"
#include "tests/sim/seeded/run.hpp"
#include "tests/sim/seeded/volume.hpp"

namespace nvmeofd::sim {

/// One host's association through one port.
struct Path {
    unsigned host = 0;
    target::PortId port = 0;
    std::optional<host::Controller> controller;

    /// Something was done to it that may end it.
    Condition disturbed;
    Tick last_failure = 0;

    /// The queue id and command id of a recent command.
    std::optional<std::pair<uint16_t, uint16_t>> recent;
};

/// One seed's run. Each seed uses a different subset of the actions: a fault that is always there
/// would keep the others from reaching deep states, and would excuse failures that have another cause.
class Scenario {
public:
    Scenario(uint64_t seed, bool threaded);
    RunResult run();

private:
    struct Action {
        const char* name;
        void (Scenario::*perform)();
        unsigned weight;
    };

    struct Undo {
        unsigned due;                   ///< after this many actions
        std::function<bool()> attempt;  ///< false if it is too early
    };

    // scenario.cpp
    WorldOptions choose_world(uint64_t seed, bool threaded);
    std::vector<const Action*> choose_actions();
    void add_volume(uint64_t bytes, uint32_t block_size);
    void add_host(unsigned host);
    void open(Path& path);
    bool is_shut_out(const Path& path, Tick since);
    bool may_end(const Path& path, Tick since);
    void judge_failure(Path& path, const host::Failure& failure);
    void let_things_happen();
    void resume_connections();
    void note_rest();
    void later(std::function<bool()> attempt);
    bool undo_until(unsigned due);
    void wind_down();
    void expect(const char* what, const std::function<bool()>& condition);
    void check_all_is_back();
    Path* ready_path();
    Path& path_of(unsigned host, target::PortId port) {
        return paths_.at(host * all_ports.size() + port - 1);
    }

    // workload.cpp
    void submit_some();
    void submit_large();
    void ask_admin();
    void discover();
    void abort_recent();
    Extent choose_blocks(const Volume& volume);
    std::vector<Tag> choose_expectation(const Volume& volume, Extent blocks);
    void submit_any(Path& path, Volume& volume);
    void submit_copy(Path& path, Volume& volume);
    void submit_compare_and_write(Path& path, Volume& volume);
    void submit_operation(Path& path, Volume& volume, Operation wanted);
    Operation& begin(const Path& path, Volume& volume, Operation wanted);
    Order order_for(const Volume& volume, const Operation& operation);
    Order with_any_carriage(Order order, bool on_io_queue = true);
    AnswerHandler once(AnswerHandler handler);
    AnswerHandler ending(Volume& volume, Operation& operation);
    std::optional<uint16_t> send(host::Queue& queue, Order order, const AnswerHandler& done);
    void send_control(host::Queue& queue, Order order, AnswerHandler done = {});

    // faults.cpp
    std::optional<uint32_t> doom_a_connection(Path& path);
    void drop_connection();
    void drop_while_connecting();
    void black_hole_host();
    void pause_connection();
    void reconnect();
    void shut_down();
    void fail_over();
    void fail_verbs();
    void remove_device();
    void change_address();
    void fail_disk();
    void stall_disk();

    // changes.cpp
    void apply_settings();
    void update_settings(Volume& volume);
    bool is_imposed(const Condition& condition) const { return imposed_.contains(&condition); }
    void impose(Condition& condition, std::function<bool()> may_lift = {});
    void flip_ana();
    void take_disk_away();
    void restrict_access();
    void limit_rate();
    void remove_listener();
    void expel_host();
    void disconnect_controller();
    void change_by_command(host::Queue& queue, Order order, Condition& condition, bool value,
                           AnswerHandler done = {});
    void protect();
    void register_all_hosts();
    void fence();
    auth::Credentials choose_credentials();
    void rotate_key();

    Dice dice_;
    Journal journal_;
    std::deque<Volume> volumes_;  ///< before the world, whose disks report to them to the end
    const WorldOptions world_options_;
    World world_;
    std::deque<Path> paths_;
    std::optional<host::Discovery> discovery_;
    bool discovering_ = false;

    unsigned host_count_;
    unsigned actions_done_ = 0;
    size_t outstanding_ = 0;
    std::list<Undo> undos_;
    std::vector<std::function<void()>> at_next_rest_;
    std::vector<uint32_t> paused_;
    std::set<const Condition*> imposed_;
    std::vector<target::PortSettings> ports_;
    std::array<std::optional<auth::Credentials>, most_hosts> credentials_;
    unsigned reauthenticating_ = 0;

    std::map<target::PortId, Condition> port_in_trouble_;
    std::map<target::PortId, Condition> listener_removed_;
    std::array<Condition, most_hosts> unwelcome_;
};

}  // namespace nvmeofd::sim
