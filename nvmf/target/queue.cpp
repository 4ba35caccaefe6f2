#include "nvmf/target/queue.hpp"

#include "core/text.hpp"
#include "nvmf/target/admin/admin.hpp"
#include "nvmf/target/admin/authentication.hpp"
#include "nvmf/target/commands.hpp"
#include "nvmf/target/subsystem.hpp"

namespace nvmeofd::target {
namespace {

/// Linux opens all its I/O connections before it sends Connect on any.
constexpr std::chrono::seconds time_to_connect{60};
constexpr std::chrono::milliseconds time_to_read_refusal{200};

}  // namespace

Queue::Queue(PollGroup& poll_group, TransportPoller& transport, Link& link, QueueOrigin origin)
    : poll_group_(poll_group),
      transport_(transport),
      poller_(poll_group.poller()),
      last_entry_(origin.entries - 1),
      link_(link),
      origin_(std::move(origin)),
      peer_(poll_group.add(*this)),
      deadline_(poller_, [this] { deadline_passed(); }) {
    deadline_.start(time_to_connect);
}

Queue::~Queue() {
    poll_group_.remove(*this);
}

void Queue::enroll(Request& request) {
    request.queue = this;
    request.completion.sq_id = origin_.queue_id;
    requests_.push_back(&request);
}

void Queue::attach(std::shared_ptr<Subsystem> subsystem, std::shared_ptr<Controller> controller,
                   const spec::ConnectCommand& command) {
    subsystem_ = std::move(subsystem);
    controller_ = std::move(controller);
    generation_ = &subsystem_->generation();
    poll_group_.subsystem(subsystem_->nqn()).add(*this);
    last_entry_ = command.last_entry;
    head_ = 1;  // commands that were refused before Connect belong to no queue
    if (command.attributes & spec::connect_without_flow_control) head_hidden_ = 0xffff;
    if (origin_.queue_id == 0) admin_ = std::make_unique<Admin>(*this, command.keep_alive_ms);
    link_.connected(*controller_, subsystem_->nqn());

    if (!controller_->authenticates) return authenticated();
    authentication_ = std::make_unique<Authentication>(*this);
    state_ = State::authenticating;
    deadline_.start(limits::time_to_authenticate);
}

void Queue::authenticated() {
    if (state_ != State::unconnected && state_ != State::authenticating) return;
    state_ = State::ready;
    deadline_.cancel();
    link_.admitted();

    // Some hosts start their keep-alives only when every I/O queue is up.
    controller_->admin.post([](Queue* queue) {
        if (queue) queue->admin()->restart_keep_alive();
    });
}

void Queue::failed_authentication(std::string why) {
    if (state_ == State::auth_failed || closed()) return;
    ++poll_group_.target().refusals().authentication_failed;
    if (poll_group_.may_log()) {
        log::warning("host {} at {} failed to authenticate to {}: {}", quote(controller_->host.nqn),
                     origin_.peer, quote(subsystem_->nqn()), why);
    }
    state_ = State::auth_failed;
    auth_failure_ = CloseReason{CloseCode::authentication_failed, std::move(why)};
    forget_routes();
    deadline_.start(time_to_read_refusal);
}

void Queue::deadline_passed() {
    if (state_ == State::authenticating) failed_authentication("it did not finish in time");
    close({CloseCode::connect_timeout, "no Connect command succeeded in time"});
}

/// A host cannot report that it has no key: Linux and SPDK just disconnect.
void Queue::note_missing_key() {
    auth_failure_ = {CloseCode::key_missing,
                     "it was asked to authenticate, and left without trying; give the host its key, as with "
                     "\"nvme connect --dhchap-secret\""};
    ++poll_group_.target().refusals().authentication_failed;
    if (poll_group_.may_log()) {
        log::warning("refused host {} at {} a connection to {}: {}", quote(controller_->host.nqn),
                     origin_.peer, quote(subsystem_->nqn()), auth_failure_->detail);
    }
}

void Queue::close(const CloseReason& reason) {
    if (closed()) return;
    if (admin_ && state_ == State::authenticating && !authentication_->attempted() &&
        reason.code == CloseCode::host_disconnected)
        note_missing_key();
    state_ = State::closed;
    forget_routes();
    deadline_.cancel();
    const CloseReason& cause = auth_failure_ ? *auth_failure_ : reason;

    // Losing an I/O queue leaves the controller alone: a host closes them first when it shuts down.
    if (admin_) {
        admin_->stop();
        subsystem_->end(*controller_, cause);
    } else if (controller_) {
        subsystem_->leave(*controller_, origin_.queue_id, origin_.id);
    }
    for (Request* request : requests_) cancel(*request, status::aborted_with_queue);
    link_.closed(cause);
}

void Queue::refresh() {
    if (admin_ && !closed()) admin_->events().look_for_changes();
}

bool Queue::abort(uint16_t command_id) {
    for (Request* request : requests_) {
        if (request->command.id == command_id && cancel(*request, status::abort_requested)) return true;
    }
    return false;
}

std::optional<NamespaceView> Queue::view(uint32_t nsid) const {
    return subsystem_->view(*controller_, nsid);
}

std::vector<NamespaceView> Queue::views() const {
    return subsystem_->views(*controller_);
}

void Queue::forget_routes() {
    routes_.clear();
    fast_routes_ = 0;
}

Route Queue::route(uint32_t nsid) {
    // The generation is read before the view, so a concurrent change causes at most one extra lookup.
    const uint32_t generation = generation_->load();
    if (std::exchange(routes_generation_, generation) != generation) forget_routes();
    if (nsid < routes_.size() && routes_[nsid].host_channel) return routes_[nsid];

    const auto view = subsystem_->use(*controller_, nsid);
    if (!view || controller_->ended) {
        const Status refusal = controller_->ended ? status::path_error : status::invalid_namespace;
        return {.read_status = refusal, .write_status = refusal, .flush_status = refusal};
    }
    if (nsid >= routes_.size()) routes_.resize(nsid + 1);
    NamespaceChannels& channels = poll_group_.subsystem(subsystem_->nqn());
    return routes_[nsid] = {
               .host_channel = &channels.host_channel(*view->listing, controller_->host.nqn),
               .blocks = view->listing->blocks(),
               .block_shift = static_cast<uint8_t>(std::countr_zero(view->settings().block_size)),
               .read_status = view->read_status(),
               .write_status = view->write_status(),
               .flush_status = view->flush_status()};
}

void Queue::refuse(Request& request, Status status) {
    arrive(request);
    // The host may repeat a pair that the transport has damaged, so neither half gets Do Not Retry.
    const unsigned damaged =
        status == status::transient_transport_error ? request.command.flags & spec::fuse_mask : 0;
    if (damaged == spec::fuse_second && !unpaired_.empty())
        finish(pop_first(unpaired_), status::fused_failed);
    first_was_damaged_ = damaged == spec::fuse_first;
    end_unpaired_command();
    reject(request, dword(6), status);
}

void Queue::end_unpaired_command() {
    if (!unpaired_.empty()) finish(pop_first(unpaired_), status::fused_missing);
}

bool Queue::may_run(Request& request) {
    if (controller_ && controller_->ended) close(controller_->close_reason);
    const unsigned psdt = request.command.flags & spec::psdt_mask;
    if (closed()) {
        finish(request, status::aborted_with_queue);
    } else if (state_ == State::auth_failed) {
        ignored_.push_back(request);
    } else if (psdt == 0 || psdt == spec::psdt_mask) {  // old SPDK initiators send 10b, Linux 01b
        end_unpaired_command();
        reject(request, 1);
    } else {
        return true;
    }
    return false;
}

void Queue::dispatch(Request& request) {
    const bool handshake = request.command.is_fabrics() && request.offered <= page_bytes;
    request.quota = handshake ? &peer_.handshakes : &peer_.commands;
    if (!may_run(request)) return;

    const bool fused = request.command.flags & spec::fuse_mask;
    const bool takes_io = state_ == State::ready && !admin_;
    if (fused && takes_io) {
        dispatch_fused(request);
    } else if (fused) {
        reject(request, 1);
    } else {
        end_unpaired_command();
        if (request.command.is_fabrics()) return dispatch_fabrics(request);
        if (state_ == State::unconnected) return finish(request, status::sequence_error);
        if (state_ == State::authenticating) return finish(request, status::authentication_required);
        if (admin_) return admin_->execute(request);
        execute_io(request);
    }
    fast_routes_ = takes_io && !closed() && unpaired_.empty() ? routes_.size() : 0;
}

void Queue::dispatch_fused(Request& request) {
    const unsigned position = request.command.flags & spec::fuse_mask;
    const Status alone =
        std::exchange(first_was_damaged_, false) ? status::fused_failed : status::fused_missing;
    if (position == spec::fuse_second && !unpaired_.empty()) {
        return execute_fused(pop_first(unpaired_), request);
    }
    end_unpaired_command();
    if (position == spec::fuse_first) return unpaired_.push_back(request);
    finish(request, position == spec::fuse_second ? alone : blame(request, 1));
}

void Queue::dispatch_fabrics(Request& request) {
    const uint8_t type = request.command.fabrics_type();
    if (type == nvme_fabrics_type_connect && state_ == State::unconnected) {
        connect(request);
    } else if (type == nvme_fabrics_type_connect || state_ == State::unconnected) {
        finish(request, status::sequence_error);
    } else if (type == nvme_fabrics_type_auth_send || type == nvme_fabrics_type_auth_receive) {
        if (!authentication_) return reject(request, dword(1), status::invalid_opcode);
        authentication_->execute(request);
    } else if (state_ == State::authenticating) {
        finish(request, status::authentication_required);
    } else if (admin_ && (type == nvme_fabrics_type_property_get || type == nvme_fabrics_type_property_set)) {
        admin_->access_property(request);
    } else {
        reject(request, dword(1), status::invalid_opcode);
    }
}

}  // namespace nvmeofd::target
