#pragma once

#include <deque>

#include "nvmf/host/connection.hpp"

namespace nvmeofd::host {

/// Each is optional, and comes at most once for a connect().
struct QueueEvents {
    std::function<void()> routed;
    std::function<void()> connected;

    /// Not for close(). It precedes the callbacks of the commands that were lost.
    std::function<void(const Failure&)> ended;
};

using DataHandler = std::function<void(const Reply&, std::span<const std::byte> data)>;

/// One connection that carries commands. It sends nothing by itself, not even Connect.
class Queue final : private Connection::Events {
public:
    static constexpr uint16_t max_depth = QueueOptions::max_depth;

    explicit Queue(Host& host);
    ~Queue() override;

    /// Closes what was there before. Every failure comes through `events.ended`.
    void connect(QueueOptions options, QueueEvents events = {});

    /// Disconnects at once. Outstanding commands end unanswered.
    void close();

    bool connected() const { return state_ == State::connected; }
    bool closed() const { return state_ == State::closed; }

    /// Why the last connection ended, unless it was closed.
    const std::optional<Failure>& failure() const { return failure_; }

    /// Both are known once it is routed; the device is null on TCP, and again when it has ended.
    const Path& path() const { return path_; }
    std::shared_ptr<rdma::Device> device() const { return connection_ ? connection_->device() : nullptr; }

    const Route& route() const { return options_.route; }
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
    void routed() override;
    void established() override;
    void sent(uint16_t slot) override;
    void answered(const spec::Completion& completion) override;

    /// Runs `use` on the connection, if there is one, and ends it if that throws.
    template <class Use>
    bool with_connection(Use use);
    void end(std::string reason);
    void expire();
    Step step() const;

    uint16_t start(Request& request);
    void choose_placement(Request& request) const;
    void start_waiting();
    void finish(Slot& slot);
    bool reap();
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
    std::deque<Waiting> backlog_;
    std::unique_ptr<Connection> connection_;  ///< last, so that it is destroyed before the handlers' buffers
};

}  // namespace nvmeofd::host
