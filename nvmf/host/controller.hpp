#pragma once

#include "nvmf/host/authentication.hpp"
#include "nvmf/host/commands.hpp"
#include "nvmf/host/replies.hpp"

namespace nvmeofd::host {

struct ControllerOptions {
    Route route;
    std::string subsystem_nqn;
    Identity identity;

    /// Used on each queue whose Connect asks for it. With a controller key, a subsystem that does
    /// not ask is refused, since it has not proved itself.
    std::optional<auth::Credentials> credentials;

    /// The controller may grant less.
    uint16_t io_queues = 1;
    uint16_t depth = 32;

    /// The controller's keep-alive timeout. Zero is none.
    Duration keep_alive = std::chrono::seconds(5);

    /// For each step and each command.
    Duration timeout = std::chrono::seconds(30);

    /// The number of consecutive retries after a failure that is not `lasting`.
    unsigned reconnects = 0;
    Duration reconnect_delay = std::chrono::seconds(1);
};

/// Each is optional.
struct ControllerEvents {
    /// After each connect and reconnect.
    std::function<void()> ready;

    /// Connecting failed, or the controller was lost. All its commands have been called back.
    std::function<void(const Failure&, bool reconnecting)> failed;

    /// An asynchronous event's result. Setting this enables every event that the controller has.
    std::function<void(uint32_t result)> notice;

    /// A step on the way to `ready` went well.
    std::function<void(Step)> passed;
};

/// An association with one controller: its admin queue, its I/O queues and their upkeep. Losing any
/// queue ends all of them. Commands are never sent again by themselves.
class Controller {
public:
    Controller(Host& host, ControllerOptions options, ControllerEvents events = {});
    ~Controller();

    /// Closes what was there before.
    void connect();

    /// Drops the connections without a shutdown, and does not reconnect.
    void close();

    /// Closes the I/O queues, shuts the controller down, and closes.
    void shut_down(ResultHandler done);

    /// Authenticates every queue again, with credentials that also serve later connects. A failure
    /// ends the association.
    void reauthenticate(auth::Credentials credentials, ResultHandler done);

    bool ready() const { return step_ == Step::running; }

    /// The last one, until the controller is ready again.
    const std::optional<Failure>& failure() const { return failure_; }

    /// Submit to the queues only while ready(). They are the same objects after a reconnect.
    Queue& admin() { return *queues_.front(); }
    Queue& io(size_t index) { return *queues_.at(index + 1); }
    size_t io_queue_count() const { return io_queue_count_; }

    /// For buffers. Null on TCP, and while there is no connection.
    std::shared_ptr<rdma::Device> device() const { return queues_.front()->device(); }

    const ControllerOptions& options() const { return options_; }
    const ControllerInfo& info() const { return info_; }
    uint64_t capabilities() const { return capabilities_; }

private:
    using Next = std::function<void()>;

    template <class Function>
    auto while_current(Function function);
    void ask(const spec::Command& command, const char* what, std::function<void(uint64_t result)> next);
    void pass(Step next);
    void fail(Failure failure);
    void end_association();
    void notify_waiters(const std::optional<Failure>& result);

    void start();
    void open_queue(uint16_t queue_id, uint16_t depth, const Next& next);
    void send_connect(uint16_t queue_id, const Next& next);
    void connected(uint16_t queue_id, uint64_t result, const Next& next);
    void authenticate_queue(uint16_t queue_id, const Next& next);
    void reauthenticate_from(uint16_t queue_id);
    void enable();
    void await_status(uint32_t mask, uint32_t wanted, Time deadline, const Next& next);
    void identify();
    void request_io_queues();
    void open_io_queue(uint16_t queue_id);
    void enable_notices();
    void await_notice();
    void become_ready();
    void send_keep_alive();

    Host& host_;
    ControllerOptions options_;
    ControllerEvents events_;
    std::vector<std::unique_ptr<Queue>> queues_;  ///< by queue id
    uint16_t io_queue_count_ = 0;

    std::optional<Step> step_;  ///< empty between associations
    uint64_t association_ = 0;
    unsigned reconnects_left_ = 0;
    std::optional<Failure> failure_;
    std::vector<ResultHandler> waiting_;  ///< for a shutdown or a reauthentication

    uint16_t id_ = 0;
    uint64_t capabilities_ = 0;
    uint32_t configuration_ = 0;
    ControllerInfo info_;

    Next ask_status_again_;
    Timer status_timer_;
    Timer keep_alive_timer_;
    Timer reconnect_timer_;
};

}  // namespace nvmeofd::host
