#pragma once

#include "nvmf/host/discovery.hpp"
#include "tests/sim/seeded/model_namespace.hpp"
#include "tests/sim/seeded/run.hpp"

namespace nvmeofd::sim {

/// One host's association through one port.
struct Path {
    unsigned host = 0;
    target::PortId port = 0;
    std::optional<host::Controller> controller;

    /// Something was done to it that may end it.
    Condition disturbed;
    Tick last_failure = 0;

    /// The administrator has ended it. Each association has its own: see disconnected().
    mutable std::deque<Condition> disconnections;
    mutable std::optional<uint16_t> controller_id;  ///< of the last of them; a restarted target may reuse it

    /// Of the present association.
    Condition& disconnected() const {
        const uint16_t id = controller->info().id;
        if (std::exchange(controller_id, id) != id) disconnections.emplace_back();
        return disconnections.back();
    }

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
    void add_model(uint64_t bytes, uint32_t block_size);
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
    void check_nothing_is_in_doubt();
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
    Extent choose_blocks(const ModelNamespace& model);
    std::vector<Tag> choose_expectation(const ModelNamespace& model, Extent blocks);
    void submit_any(Path& path, ModelNamespace& model);
    void submit_copy(Path& path, ModelNamespace& model);
    void submit_compare_and_write(Path& path, ModelNamespace& model);
    void submit_operation(Path& path, ModelNamespace& model, Operation wanted);
    Operation& begin(const Path& path, ModelNamespace& model, Operation wanted);
    Order order_for(const ModelNamespace& model, const Operation& operation);
    Order with_any_carriage(Order order, bool on_io_queue = true);
    AnswerHandler once(AnswerHandler handler);
    AnswerHandler close_reason(ModelNamespace& model, Operation& operation);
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
    void restart_target();
    void end_trouble_at_rest(target::PortId port);
    void fail_verbs();
    void remove_device();
    void change_address();
    void fail_disk();
    void stall_disk();
    void check_isolation();

    // changes.cpp
    void apply_settings();
    void update_settings(ModelNamespace& model);
    bool is_imposed(const Condition& condition) const { return imposed_.contains(&condition); }
    void ask_for_drain(Condition& condition, const target::DrainScope& scope);
    void impose(Condition& condition, const target::DrainScope& scope, std::function<bool()> may_lift = {});
    void perhaps_hold_commands(ModelNamespace& model, Path& path);
    void flip_ana();
    void take_disk_away();
    void replace_identity();
    void restrict_access();
    void limit_rate();
    void limit_rate_of(ModelNamespace& model, target::RateLimits limits);
    void remove_listener();
    void expel_host();
    void disconnect_controller();
    auth::Credentials choose_credentials();
    void rotate_key();

    // record_changes.cpp
    void change_record(host::Queue& queue, Order order, ModelNamespace& model, RecordHistory::Test outcome,
                       Condition* drains = nullptr);
    void check_record(const ModelNamespace& model);
    void protect();
    void register_all_hosts();
    void fence();

    Dice dice_;
    Journal journal_;
    std::deque<ModelNamespace> models_;  ///< before the world, whose disks report to them to the end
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
    std::array<std::optional<auth::TlsCredentials>, most_hosts> tls_credentials_;
    unsigned reauthenticating_ = 0;
    unsigned identifying_ = 0;
    uint8_t reservation_type_ = 0;
    bool target_is_down_ = false;

    std::map<target::PortId, Condition> port_in_trouble_;
    std::map<target::PortId, Condition> listener_removed_;
    std::array<Condition, most_hosts> unwelcome_;
    std::vector<std::shared_ptr<std::atomic<bool>>> drains_;
};

}  // namespace nvmeofd::sim
