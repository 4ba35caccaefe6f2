#pragma once

#include <memory>
#include <vector>

#include "nvmf/target/controller.hpp"
#include "nvmf/target/limits.hpp"

namespace nvmeofd::target {

class Admin;
class Authentication;

/// The transport's end of a queue.
class Link {
public:
    virtual ~Link() = default;

    /// The queue has closed, at either side's wish. It may be destroyed in a later turn, once all its
    /// requests have come back.
    virtual void closed(const Ending& ending) = 0;

    /// Its Connect command has succeeded.
    virtual void connected(const Controller& controller, const std::string& subsystem) = 0;

    /// Its host has also authenticated, if it has to.
    virtual void admitted() = 0;
};

/// What the transport knows of a queue before its first command.
struct QueueOrigin {
    uint64_t id = 0;  ///< never reused
    PortId port = 0;
    uint16_t queue_id = 0;
    uint16_t entries = 0;
    uint16_t largest_entries = limits::queue_entries;  ///< for any queue on the same device
    std::string peer;
    std::string local_address;
};

/// A queue's note of how its controller sees a namespace, good for one generation of the subsystem.
struct Route {
    static constexpr Status unknown = 0xffff;

    Lane* lane = nullptr;
    uint64_t blocks = 0;
    uint8_t block_shift = 0;
    Status read_status = unknown;
    Status write_status = unknown;
    Status flush_status = unknown;
};

/// A submission queue and its completion queue. It belongs to its shard's thread.
class Queue {
public:
    Queue(Shard& shard, Link& link, QueueOrigin origin);
    ~Queue();

    // For the transport.

    /// Once for each request, before its first use. It has to last as long as the queue.
    void enroll(Request& request);

    /// Starts a command. In the end it is among the shard's answers, exactly once.
    void submit(Request& request);

    /// The same for a command whose SGL is at fault.
    void refuse(Request& request, Status status);

    /// Ends the commands that have not started on a disk, and an admin queue's controller.
    void close(const Ending& ending);
    bool closed() const { return state_ == State::closed; }

    // For the rest of the target.

    Shard& shard() const { return shard_; }
    const QueueOrigin& origin() const { return origin_; }
    QueueAddress address() const { return {&shard_.poller(), &shard_, origin_.id}; }
    const std::vector<Request*>& requests() const { return requests_; }

    /// Null before Connect; admin() also for an I/O queue.
    Subsystem* subsystem() const { return subsystem_.get(); }
    Controller* controller() const { return controller_.get(); }
    Admin* admin() const { return admin_.get(); }

    /// The outcome of Connect.
    void attach(std::shared_ptr<Subsystem> subsystem, std::shared_ptr<Controller> controller,
                const spec::ConnectCommand& command);

    /// The outcomes of authentication. After a failure no command is answered, and the queue closes
    /// once the host has had time to read why.
    void authenticated();
    void failed_authentication(std::string why);

    /// The statuses say so when there is no such namespace.
    Route route(uint32_t nsid);
    void forget_routes();

    /// Makes the request one of the route's namespace's, until it finishes.
    void admit(Request& request, const Route& route, Traffic Activity::*kind) const {
        request.lane = route.lane;
        request.traffic = &(route.lane->activity.*kind);
        request.account = &route.lane->account;
        request.generation = routes_generation_;
        ++route.lane->running;
    }

    bool changed_since(const Request& request) const { return request.generation != generation_->load(); }

    /// Fills in what a completion says about the queue.
    void stamp(Request& request, Status status) const {
        request.completion.sq_head = head_ | head_hidden_;
        request.completion.command_id = request.command.id;
        request.completion.status_and_phase = static_cast<uint16_t>(status << 1);
    }

    /// Returns whether the command was waiting, and has now ended.
    bool abort(uint16_t command_id);

    /// After the settings have changed.
    void refresh();

private:
    enum class State : uint8_t { unconnected, authenticating, ready, doomed, closed };

    void arrive(Request& request) {
        head_ = head_ == last_entry_ ? 0 : head_ + 1;
        request.arrived = poller_.now();
        request.completion.result = 0;
    }

    void dispatch(Request& request);
    bool may_run(Request& request);
    void dispatch_fabrics(Request& request);
    void dispatch_fused(Request& request);
    void end_unpaired_command();
    void deadline_passed();

    // What every command reads comes first.
    Shard& shard_;
    Poller& poller_;
    const std::atomic<uint32_t>* generation_ = nullptr;
    uint32_t routes_generation_ = 0;
    uint32_t fast_routes_ = 0;  ///< how many of routes_ may be used without dispatch()
    std::vector<Route> routes_;
    uint16_t head_ = 0;
    uint16_t last_entry_;
    uint16_t head_hidden_ = 0;  ///< all ones when the host wants no flow control
    State state_ = State::unconnected;

    Link& link_;
    const QueueOrigin origin_;
    std::vector<Request*> requests_;
    Debt debt_;
    Account account_;
    WaitList unpaired_;  ///< the first of a fused pair, until the next command
    WaitList ignored_;
    Timer deadline_;
    std::optional<Ending> doom_;

    std::shared_ptr<Subsystem> subsystem_;
    std::shared_ptr<Controller> controller_;
    std::unique_ptr<Admin> admin_;
    std::unique_ptr<Authentication> authentication_;
};

}  // namespace nvmeofd::target
