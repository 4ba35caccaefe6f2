#pragma once

#include <memory>
#include <vector>

#include "nvmf/auth/tls_key.hpp"
#include "nvmf/target/controller.hpp"
#include "nvmf/target/limits.hpp"
#include "nvmf/target/transport.hpp"

namespace nvmeofd::target {

class Admin;
class Authentication;

/// What a connection's TLS handshake has proved.
struct TlsProof {
    auth::TlsNames names;
    auth::Key key;  ///< the configured one
};

/// What the transport knows of a queue before its first command.
struct QueueOrigin {
    uint64_t id = 0;  ///< never reused
    PortId port = 0;
    uint16_t queue_id = 0;
    uint16_t entries = 0;
    uint16_t largest_entries = limits::queue_entries;  ///< for any queue on the same device
    std::string peer;                                  ///< ADDRESS:PORT
    std::string local_address;
    Transport transport = Transport::rdma;
    bool only_discovery = false;
    std::optional<TlsProof> tls;
};

/// A queue's cached view of a namespace. It is valid for one generation of the subsystem.
struct Route {
    static constexpr Status unknown = 0xffff;

    HostChannel* host_channel = nullptr;
    uint64_t blocks = 0;
    uint8_t block_shift = 0;
    Status read_status = unknown;
    Status write_status = unknown;
    Status flush_status = unknown;
};

/// A submission queue and its completion queue. It belongs to its poll group's thread.
class Queue {
public:
    Queue(PollGroup& poll_group, TransportPoller& transport, Link& link, QueueOrigin origin);
    ~Queue();

    // For the transport.

    /// Once for each request, before its first use. It has to last as long as the queue, or until
    /// forget_requests(), for which none may be in use.
    void enroll(Request& request);
    void forget_requests() { requests_ = std::vector<Request*>(); }

    /// Starts a command. In the end it is among the answers or discarded, exactly once.
    void submit(Request& request);

    /// Like submit(), but fails the command with `status` because its SGL is invalid.
    void refuse(Request& request, Status status);

    /// Ends the commands that have not started on a disk, and an admin queue's controller.
    void close(const CloseReason& reason);
    bool closed() const { return state_ == State::closed; }

    Link& link() const { return link_; }

    /// The submission queue's head, which the transport puts into each completion as it sends it.
    uint16_t head() {
        while (head_ > last_entry_) head_ -= last_entry_ + 1;
        return static_cast<uint16_t>(head_) | head_hidden_;
    }

    /// Puts the queue among its transport's due ones, unless it has been since the last clear_due().
    [[gnu::always_inline]] void mark_due() {
        if (due_) return;
        due_ = true;
        transport_.due.push(*this);
    }
    void clear_due() { due_ = false; }

    /// Requests whose data has to be read from the host. The transport then runs their `then`, or calls
    /// abandon() once the NIC no longer uses the buffer.
    Fifo<storage::Io> fetches;

    /// Requests that have ended. The transport calls PollGroup::release() once the NIC no longer uses them.
    Fifo<storage::Io> answers;

    Queue* next = nullptr;  ///< among the due ones

    // For a transport that hands its connections to the next process: see resumption.cpp.

    /// Whether the last command was the first of a fused pair, which cannot end without the next.
    bool awaits_fused_partner() const { return !unpaired_.empty(); }

    /// The Asynchronous Event Requests that wait for an event.
    std::vector<spec::Command> event_requests() const;

    /// For a queue with no commands but event_requests(), which have to be submitted again after resume().
    /// Nothing if it is not ready for commands.
    std::optional<SavedQueue> save() const;
    std::optional<SavedController> save_controller();

    /// Takes the place of Connect, after Subsystem::readmit().
    void resume(std::shared_ptr<Subsystem> subsystem, std::shared_ptr<Controller> controller,
                const SavedController& saved_controller, const SavedQueue& saved);

    // For the rest of the target.

    PollGroup& poll_group() const { return poll_group_; }
    const QueueOrigin& origin() const { return origin_; }
    const spec::TransportTraits& traits() const { return spec::traits_of(origin_.transport); }
    Peer& peer() const { return peer_; }
    QueueAddress address() const { return {&poll_group_.poller(), &poll_group_, origin_.id}; }
    const std::vector<Request*>& requests() const { return requests_; }

    /// Null before Connect; admin() also for an I/O queue.
    Subsystem* subsystem() const { return subsystem_.get(); }
    Controller* controller() const { return controller_.get(); }
    Admin* admin() const { return admin_.get(); }

    /// The namespaces as its controller sees them now.
    std::optional<NamespaceView> view(uint32_t nsid) const;
    std::vector<NamespaceView> views() const;

    /// The outcome of Connect.
    void attach(std::shared_ptr<Subsystem> subsystem, std::shared_ptr<Controller> controller,
                const spec::ConnectCommand& command);

    /// The outcomes of authentication. After a failure no command is answered, and the queue closes
    /// once the host has had time to read why.
    void authenticated();
    void failed_authentication(std::string why);

    /// If there is no such namespace, the route has no host channel and its statuses are errors.
    Route route(uint32_t nsid);
    void forget_routes();

    /// Attaches the request to the route's host channel until it finishes.
    void admit(Request& request, const Route& route, Traffic Activity::*kind) const {
        request.host_channel = route.host_channel;
        request.traffic = &(route.host_channel->activity.*kind);
        request.quota = &route.host_channel->quota;
        request.generation = routes_generation_;
        ++route.host_channel->running;
    }

    bool changed_since(const Request& request) const { return request.generation != generation_->load(); }

    /// Hands the request to the transport. The id and the status are neighbours, and take one store.
    [[gnu::always_inline]] void answer(Request& request, Status status) {
        const uint32_t id_and_status = request.command.id | uint32_t{status} << 17;
        std::memcpy(
            reinterpret_cast<std::byte*>(&request.completion) + offsetof(spec::Completion, command_id),
            &id_and_status, sizeof id_and_status);
        answers.push(request);
        mark_due();
    }

    /// Has the transport fill the request's buffer with `bytes` from the host.
    [[gnu::always_inline]] void fetch(Request& request, uint32_t bytes) {
        request.transfer = bytes;
        fetches.push(request);
        mark_due();
    }

    /// Returns whether the command was waiting, and has now ended.
    bool abort(uint16_t command_id);

    /// After the settings have changed.
    void refresh();

private:
    enum class State : uint8_t { unconnected, authenticating, ready, auth_failed, closed };

    void arrive(Request& request) {
        ++head_;
        request.arrived = poller_.now();
        request.completion.result = 0;
    }

    void dispatch(Request& request);
    bool may_run(Request& request);
    void dispatch_fabrics(Request& request);
    void dispatch_fused(Request& request);
    void end_unpaired_command();
    void deadline_passed();
    void note_missing_key();

    // The members that every command reads come first, to share cache lines.
    PollGroup& poll_group_;
    TransportPoller& transport_;
    Poller& poller_;
    const std::atomic<uint32_t>* generation_ = nullptr;
    uint32_t routes_generation_ = 0;
    uint32_t fast_routes_ = 0;  ///< how many of routes_ may be used without dispatch()
    std::vector<Route> routes_;
    uint32_t head_ = 0;  ///< head() wraps it
    uint32_t last_entry_;
    uint16_t head_hidden_ = 0;  ///< all ones when the host wants no flow control
    State state_ = State::unconnected;
    bool due_ = false;

    Link& link_;
    const QueueOrigin origin_;
    std::vector<Request*> requests_;
    Peer& peer_;
    WaitList unpaired_;  ///< the first of a fused pair, until the next command
    bool first_was_damaged_ = false;
    WaitList ignored_;
    Timer deadline_;
    std::optional<CloseReason> auth_failure_;

    std::shared_ptr<Subsystem> subsystem_;
    std::shared_ptr<Controller> controller_;
    std::unique_ptr<Admin> admin_;
    std::unique_ptr<Authentication> authentication_;
};

}  // namespace nvmeofd::target
