#pragma once

#include <deque>

#include "nvmf/host/buffer.hpp"
#include "nvmf/host/connection.hpp"

namespace nvmeofd::host {

struct QueueOptions {
    Route route;
    uint16_t queue_id = 0;
    uint16_t controller_id = 0;

    /// Commands on the wire at once, from 1 to Queue::max_depth. The target is told of one more entry.
    uint16_t depth = 31;

    /// For the handshake and for each command but Asynchronous Event Request. It ends the queue.
    Duration timeout = std::chrono::seconds(30);

    /// These replace what the handshake would say.
    std::optional<std::vector<std::byte>> private_data;
    std::optional<rdma::ReadDepths> read_depths;
};

/// Each is optional, and comes at most once for a connect().
struct QueueEvents {
    std::function<void()> routed;
    std::function<void()> connected;

    /// Not for close(). It precedes the callbacks of the commands that were lost.
    std::function<void(const Failure&)> ended;
};

/// How a request's buffer travels.
enum class Placement {
    automatic,  ///< in the capsule if it is a write's and within the queue's limit, else keyed
    keyed,
    in_capsule,
    whole_capsule,  ///< it is the capsule, of any length; only the command id is written into it
};

struct Request {
    /// The queue sets its id and, if there is a buffer, its SGL.
    spec::Command command;
    Buffer buffer;

    /// Called exactly once, when the device has finished with the buffer.
    ReplyHandler done;
    Placement placement = Placement::automatic;
};

using DataHandler = std::function<void(const Reply&, std::span<const std::byte> data)>;

/// One RDMA connection that carries commands. It sends nothing by itself, not even Connect.
class Queue {
public:
    static constexpr uint16_t max_depth = 4095;

    explicit Queue(Host& host);
    ~Queue();

    /// Closes what was there before. Every failure comes through `events.ended`.
    void connect(QueueOptions options, QueueEvents events = {});

    /// Disconnects at once. Outstanding commands end unanswered.
    void close();

    bool connected() const { return state_ == State::connected; }
    bool closed() const { return state_ == State::closed; }

    /// Why the last connection ended, unless it was closed.
    const std::optional<Failure>& failure() const { return failure_; }

    /// Both are known once it is routed; the device is null again when it has ended.
    const Path& path() const { return path_; }
    std::shared_ptr<rdma::Device> device() const { return connection_ ? connection_->device() : nullptr; }

    uint16_t depth() const { return options_.depth; }
    size_t outstanding() const { return slots_.size() - free_slots_.size() + backlog_.size(); }
    void set_in_capsule_limit(uint32_t bytes) { in_capsule_limit_ = bytes; }

    /// Sends the command on the next turn, and returns its id. If the queue is full or still
    /// connecting, the command waits its turn and has no id yet; only that allocates memory. On a
    /// closed queue it ends unanswered.
    std::optional<uint16_t> submit(Request request);

    /// Marks the two as a fused pair and sends them back to back. It needs a depth of two.
    void submit_fused(Request first, Request second);

    /// For occasional commands: registers a buffer for this one, which starts as a copy of `data`
    /// and is handed to `done`. Unless the queue is connected, it ends unanswered.
    void exchange(const spec::Command& command, std::span<const std::byte> data, DataHandler done);

    /// The same, for a command that returns `bytes`.
    void fetch(const spec::Command& command, size_t bytes, DataHandler done);

private:
    friend class Host;

    enum class State { closed, routing, connecting, connected };

    struct Slot {
        ibv_sge capsule{};
        ReplyHandler done;
        Reply reply;
        Time deadline{};
        uint16_t id = 0;
        bool busy = false;
        bool sent = false;
    };

    struct Waiting {
        Request request;
        unsigned slots_needed;  ///< two for the first of a fused pair
    };

    void handle(const rdma::ConnectionEvent& event);
    void advance(const rdma::ConnectionEvent& event);
    void send_request();
    void establish(const rdma::ConnectionEvent& reply);
    void end(std::string reason);
    void expire();
    Step step() const;

    uint16_t start(Request& request);
    ibv_sge build_capsule(Request& request, uint16_t id);
    void start_waiting();
    void take(const ibv_wc& completion);
    void finish(Slot& slot);
    bool reap();
    void add_capsules(rdma::SendBatch auto& batch);
    bool flush();
    void arm();

    Host& host_;
    QueueOptions options_;
    QueueEvents events_;
    State state_ = State::closed;
    std::optional<Failure> failure_;
    Path path_;
    uint32_t in_capsule_limit_ = 0;
    Timer timer_;
    std::vector<Slot> slots_;
    std::vector<uint16_t> free_slots_;
    std::vector<uint16_t> unposted_;  ///< slots, in the order of starting
    std::deque<Waiting> backlog_;
    std::unique_ptr<Connection> connection_;  ///< last, so that it is destroyed before the handlers' buffers
};

}  // namespace nvmeofd::host
