#include "nvmf/host/controller.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace nvmeofd::host {
namespace {

constexpr Duration status_interval = std::chrono::milliseconds(10);
constexpr uint32_t connect_needs_secure_channel = 1 << 18;

}  // namespace

Controller::Controller(Host& host, ControllerOptions options, ControllerEvents events)
    : host_(host),
      options_(std::move(options)),
      events_(std::move(events)),
      status_timer_(host.poller(), [this] { std::exchange(ask_status_again_, nullptr)(); }),
      keep_alive_timer_(host.poller(), [this] { send_keep_alive(); }),
      reconnect_timer_(host.poller(), [this] { start(); }) {
    queues_.push_back(std::make_unique<Queue>(host_));
}

Controller::~Controller() {
    while (!queues_.empty()) queues_.pop_back();
    host_.forget(this);
}

/// Wraps a callback so that it does nothing once this association has ended.
template <class Function>
auto Controller::while_current(Function function) {
    return [this, association = association_, function = std::move(function)](const auto&... arguments) {
        if (association == association_) function(arguments...);
    };
}

/// Sends an admin command without data, whose failure ends the association.
void Controller::ask(const spec::Command& command, const char* what, std::function<void(uint64_t)> next) {
    const auto done = [this, what, next = std::move(next)](const Reply& reply) {
        if (!reply.ok()) return fail(reply.failure(step_.value_or(Step::running), what));
        next(reply.result());
    };
    admin().submit({.command = command, .done = while_current(done)});
}

void Controller::pass(Step next) {
    if (events_.passed && step_)
        host_.defer(this, [passed = events_.passed, step = *step_] { passed(step); });
    step_ = next;
}

void Controller::end_association() {
    ++association_;
    step_.reset();
    status_timer_.cancel();
    keep_alive_timer_.cancel();
    reconnect_timer_.cancel();
    for (size_t queue_id = queues_.size(); queue_id-- > 0;) queues_[queue_id]->close();
}

void Controller::notify_waiters(const std::optional<Failure>& result) {
    for (ResultHandler& done : std::exchange(waiting_, {})) {
        if (done) host_.defer(this, [done = std::move(done), result] { done(result); });
    }
}

void Controller::fail(Failure failure) {
    const bool shutting_down = step_ == Step::shutdown;
    end_association();
    notify_waiters(failure);
    if (shutting_down) return;
    const bool reconnecting = !failure.lasting && reconnects_left_ > 0;
    if (reconnecting) {
        --reconnects_left_;
        reconnect_timer_.start(options_.reconnect_delay);
    }
    if (events_.failed) {
        host_.defer(this,
                    [failed = events_.failed, failure, reconnecting] { failed(failure, reconnecting); });
    }
    failure_ = std::move(failure);
}

void Controller::close() {
    notify_waiters(Failure{step_.value_or(Step::running), "the controller was closed"});
    end_association();
}

void Controller::connect() {
    close();
    failure_.reset();
    reconnects_left_ = options_.reconnects;
    start();
}

void Controller::start() {
    step_ = Step::route;
    id_ = 0;
    io_queue_count_ = 0;
    open_queue(0, spec::admin_queue_entries - 1, [this] { enable(); });
}

void Controller::open_queue(uint16_t queue_id, uint16_t depth, const Next& next) {
    if (queue_id == queues_.size()) queues_.push_back(std::make_unique<Queue>(host_));
    Route route = options_.route;
    // Buffers serve all queues, so all must be on one device.
    if (queue_id != 0) route.source = admin().path().source.with_port(0);

    QueueEvents events;
    if (queue_id == 0)
        events.routed = while_current([this] { pass(connect_step(options_.route.transport)); });
    events.connected = while_current([this, queue_id, next] { send_connect(queue_id, next); });
    events.ended = while_current([this](Failure failure) {
        failure.step = step_.value_or(failure.step);
        if (failure.step == Step::authenticate)
            failure.reason += "; some targets refuse a wrong key that way";
        fail(std::move(failure));
    });
    queues_[queue_id]->connect({.route = route,
                                .queue_id = queue_id,
                                .controller_id = id_,
                                .depth = depth,
                                .timeout = options_.timeout,
                                .tls_names = {options_.identity.nqn, options_.subsystem_nqn}},
                               std::move(events));
}

void Controller::send_connect(uint16_t queue_id, const Next& next) {
    const bool is_admin = queue_id == 0;
    if (is_admin) pass(Step::fabrics_connect);
    Queue& queue = *queues_[queue_id];
    const auto keep_alive_ms = static_cast<uint32_t>(options_.keep_alive / std::chrono::milliseconds(1));
    queue.exchange(command::connect(queue_id, queue.depth(), is_admin ? keep_alive_ms : 0),
                   command::connect_data(options_.identity, options_.subsystem_nqn,
                                         is_admin ? spec::any_controller : id_),
                   while_current([this, queue_id, next](const Reply& reply, std::span<const std::byte>) {
                       if (reply.ok()) return connected(queue_id, reply.result(), next);
                       Failure failure =
                           reply.failure(queue_id ? Step::io_queues : Step::fabrics_connect, "Connect");
                       if (reply.answered) {
                           failure.reason = describe_refused_connect(reply.completion, options_.identity.nqn,
                                                                     options_.subsystem_nqn);
                       }
                       // An I/O queue is also refused when its controller has just gone; a new one may do.
                       if (queue_id != 0) failure.lasting = false;
                       fail(std::move(failure));
                   }));
}

void Controller::connected(uint16_t queue_id, uint64_t result, const Next& next) {
    const bool asked = result & spec::connect_needs_authentication;
    const bool wants_proof = queue_id == 0 && options_.credentials && options_.credentials->controller_key &&
                             options_.subsystem_nqn != spec::discovery_nqn;
    if (queue_id == 0) id_ = static_cast<uint16_t>(result);
    if (!asked && !wants_proof && !(result & connect_needs_secure_channel)) return next();
    if (queue_id == 0) pass(Step::authenticate);

    const auto refuse = [this](const char* why) { fail({Step::authenticate, why, std::nullopt, true}); };
    if (result & connect_needs_secure_channel)
        return refuse("the target wants secure concatenation, which this initiator lacks");
    if (!asked) return refuse("a controller key was given, but the target has no key for this host");
    authenticate_queue(queue_id, next);
}

void Controller::authenticate_queue(uint16_t queue_id, const Next& next) {
    if (!options_.credentials) {
        return fail({Step::authenticate, "the target requires DH-HMAC-CHAP, and no key was given",
                     std::nullopt, true});
    }
    authenticate(*queues_[queue_id],
                 {*options_.credentials, options_.identity.nqn, options_.subsystem_nqn, host_.random()},
                 while_current([this, next](const std::optional<Failure>& failure) {
                     failure ? fail(*failure) : next();
                 }));
}

void Controller::reauthenticate(auth::Credentials credentials, ResultHandler done) {
    options_.credentials = std::move(credentials);
    if (!ready() || !waiting_.empty()) {
        if (!done) return;
        return host_.defer(this, [done = std::move(done)] {
            done(Failure{Step::authenticate, "the controller is not ready, or is authenticating already"});
        });
    }
    waiting_.push_back(std::move(done));
    reauthenticate_from(0);
}

void Controller::reauthenticate_from(uint16_t queue_id) {
    if (queue_id > io_queue_count_) return notify_waiters(std::nullopt);
    authenticate_queue(queue_id, [this, queue_id] { reauthenticate_from(queue_id + 1); });
}

void Controller::enable() {
    pass(Step::enable);
    ask(command::get_property(NVME_REG_CAP), "reading CAP", [this](uint64_t capabilities) {
        capabilities_ = capabilities;
        const auto page_size = static_cast<uint32_t>(NVME_CAP_MPSMIN(capabilities) << NVME_CC_MPS_SHIFT);
        configuration_ = spec::cc_enable | spec::cc_standard_entry_sizes | page_size;
        ask(command::set_property(NVME_REG_CC, configuration_), "enabling the controller", [this](uint64_t) {
            await_status(spec::csts_ready, spec::csts_ready, host_.poller().now() + options_.timeout,
                         [this] { identify(); });
        });
    });
}

void Controller::await_status(uint32_t mask, uint32_t wanted, Time deadline, const Next& next) {
    ask(command::get_property(NVME_REG_CSTS), "reading CSTS", [=, this](uint64_t status) {
        const Step step = step_.value_or(Step::enable);
        if (status & spec::csts_fatal) return fail({step, "the controller reports a fatal error"});
        if ((status & mask) == wanted) return next();
        if (host_.poller().now() >= deadline) {
            return fail({step, fmt::format("the controller's status stayed at {:#x}", status & UINT32_MAX)});
        }
        ask_status_again_ = [=, this] { await_status(mask, wanted, deadline, next); };
        status_timer_.start(status_interval);
    });
}

void Controller::identify() {
    pass(Step::identify);
    if (options_.keep_alive > Duration::zero()) keep_alive_timer_.start(options_.keep_alive / 2);
    admin().fetch(
        command::identify(NVME_IDENTIFY_CNS_CTRL), identify_bytes,
        while_current([this](const Reply& reply, std::span<const std::byte> page) {
            if (!reply.ok()) return fail(reply.failure(Step::identify, "Identify Controller"));
            try {
                info_ = parse_controller(page, capabilities_, options_.route.transport);
            } catch (const Error& error) {
                return fail({Step::identify, error.what()});
            }
            if (info_.id != id_) {
                return fail({Step::identify, fmt::format("controller {} calls itself {}", id_, info_.id)});
            }
            options_.io_queues ? request_io_queues() : enable_notices();
        }));
}

void Controller::request_io_queues() {
    pass(Step::io_queues);
    const uint32_t last = options_.io_queues - 1U;
    ask(command::set_feature(NVME_FEAT_FID_NUM_QUEUES, last << 16 | last), "asking for I/O queues",
        [this, last](uint64_t granted) {
            io_queue_count_ = 1 + std::min<uint64_t>({last, granted & 0xffff, granted >> 16 & 0xffff});
            open_io_queue(1);
        });
}

void Controller::open_io_queue(uint16_t queue_id) {
    // A queue holds one command less than it has entries.
    uint64_t depth = std::min<uint64_t>({options_.depth, Queue::max_depth, NVME_CAP_MQES(capabilities_)});
    if (info_.max_commands) depth = std::min<uint64_t>(depth, info_.max_commands);
    if (const std::shared_ptr<rdma::Device> local = device()) {
        depth = std::min<uint64_t>(depth, local->limits().work_requests - 1);
    }
    open_queue(queue_id, std::max<uint64_t>(depth, 1), [this, queue_id] {
        queues_[queue_id]->set_in_capsule_limit(info_.in_capsule_bytes);
        queue_id < io_queue_count_ ? open_io_queue(queue_id + 1) : enable_notices();
    });
}

void Controller::enable_notices() {
    if (!events_.notice) return become_ready();
    ask(command::set_feature(NVME_FEAT_FID_ASYNC_EVENT, info_.optional_events),
        "enabling asynchronous events", [this](uint64_t) {
            await_notice();
            become_ready();
        });
}

void Controller::await_notice() {
    admin().submit({.command = {.opcode = nvme_admin_async_event},
                    .done = while_current([this](const Reply& reply) {
                        if (!reply.ok()) return;  // asking again would only be refused again
                        const auto result = static_cast<uint32_t>(reply.result());
                        host_.defer(this, [notice = events_.notice, result] { notice(result); });
                        await_notice();
                    })});
}

void Controller::become_ready() {
    pass(Step::running);
    failure_.reset();
    reconnects_left_ = options_.reconnects;
    if (events_.ready) host_.defer(this, while_current(events_.ready));
}

void Controller::send_keep_alive() {
    ask({.opcode = nvme_admin_keep_alive}, "Keep Alive",
        [this](uint64_t) { keep_alive_timer_.start(options_.keep_alive / 2); });
}

void Controller::shut_down(ResultHandler done) {
    if (step_ == Step::shutdown) return waiting_.push_back(std::move(done));
    if (!ready()) {
        close();
        waiting_.push_back(std::move(done));
        return notify_waiters(std::nullopt);
    }
    notify_waiters(Failure{Step::shutdown, "the controller is shutting down"});
    waiting_.push_back(std::move(done));
    ++association_;  // silences keep-alive, notices and the queues' own reports
    step_ = Step::shutdown;
    keep_alive_timer_.cancel();
    for (size_t queue_id = 1; queue_id < queues_.size(); ++queue_id) queues_[queue_id]->close();
    ask(command::set_property(NVME_REG_CC, configuration_ | spec::cc_shutdown_normal), "shutting down",
        [this](uint64_t) {
            await_status(spec::csts_shutdown_mask, spec::csts_shutdown_complete,
                         host_.poller().now() + options_.timeout, [this] {
                             end_association();
                             notify_waiters(std::nullopt);
                         });
        });
}

}  // namespace nvmeofd::host
