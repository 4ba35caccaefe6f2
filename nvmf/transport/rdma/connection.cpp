#include <fmt/format.h>

#include <cstring>

#include "nvmf/transport/rdma/connection_path.hpp"
#include "nvmf/transport/rdma/work_id.hpp"

namespace nvmeofd::transport {
namespace {

constexpr std::chrono::seconds time_to_flush_sends{2};

/// For IBV_EVENT_QP_LAST_WQE_REACHED once the sends have ended: Linux 6.1's rxe never raises it.
constexpr std::chrono::milliseconds time_to_flush_receives{200};

}  // namespace

Connection::Connection(RdmaPollGroup& group, const ConnectionSetup& setup, std::shared_ptr<ReceiveRing> ring,
                       const LocalKeys& keys)
    : invalidating_type_(setup.can_invalidate ? spec::SglType::keyed_invalidate : spec::SglType{0xff}),
      number_(setup.queue_pair->number()),
      most_outstanding_(setup.origin.entries),
      free_slots_(setup.send_slots - 1),
      read_credits_(setup.read_depth),
      queue_pair_(setup.queue_pair),
      flush_(flush_for(setup)),
      ring_(std::move(ring)),
      keys_(keys),
      group_(group),
      poll_group_(group.poll_group()),
      setup_(setup),
      queue_(poll_group_, group, *this, setup.origin),
      drain_limit_(poll_group_.poller(), [this] { finish_drain(); }) {}

Command& Connection::make_command() {
    const size_t index = commands_.size();
    NVMEOFD_ASSERT(index < setup_.origin.entries + setup_.send_slots);
    Command& command = *commands_.emplace_back(std::make_unique<Command>());
    queue_.enroll(command);
    if (setup_.responses)
        command.registered_response = reinterpret_cast<spec::Completion*>(setup_.responses->data()) + index;
    return command;
}

void Connection::refuse_capsule(Receive& receive, uint32_t bytes) {
    ring_->repost(receive);
    if (state_ != State::serving) return;
    close({target::CloseCode::protocol_error,
           bytes < sizeof(spec::Command)
               ? fmt::format("a capsule of {} bytes is too short for a command", bytes)
               : fmt::format("more commands than the queue's {} entries", most_outstanding_)});
}

void Connection::received_unusual_data(Command& command, Receive& receive, uint32_t data_bytes) {
    command.capsule_data = nullptr;
    command.offered = 0;
    const spec::Status refusal = take_capsule_data(command, receive, data_bytes);
    if (!command.receive) ring_->repost(receive);
    if (!refusal) return queue_.submit(command);
    command.command.sgl = {};  // so that the response invalidates nothing
    queue_.refuse(command, refusal);
}

spec::Status Connection::take_capsule_data(Command& command, Receive& receive, uint32_t data_bytes) {
    const spec::Sgl sgl = command.command.sgl;
    if (sgl.rest == 0) return spec::status::success;  // some hosts leave it blank when there is no data
    const bool is_list = sgl.type() == spec::SglType::last_segment;
    if (!is_list && sgl.type() != spec::SglType::in_capsule) return spec::status::sgl_type_invalid;

    // The bounds checks matter: the rest of the page may hold another host's data.
    const uint32_t length = sgl.length();
    if (sgl.address > data_bytes) return spec::status::sgl_offset_invalid;
    if (length > data_bytes - sgl.address) return spec::status::sgl_length_invalid;
    if (is_list) return take_segments(command, {ring_->page_of(receive) + sgl.address, length});
    if (length == 0) return spec::status::success;
    if (!command.command.sends_data()) return spec::status::sgl_type_invalid;

    if (ring_->try_keep()) {
        command.receive = &receive;
        command.capsule_data = ring_->page_of(receive);
        command.capsule_memory = ring_->storage_key();
    } else {
        command.copied = std::make_unique_for_overwrite<Command::Page>();
        command.capsule_data = command.copied->bytes.data();
        command.capsule_memory = storage::unregistered_memory;
    }
    const std::byte* const data = ring_->page_of(receive) + sgl.address;
    if (data != command.capsule_data) std::memmove(command.capsule_data, data, length);
    command.offered = length;
    return spec::status::success;
}

/// The whole connection uses the slow path meanwhile, so that the fast path needs no check for segments.
spec::Status Connection::take_segments(Command& command, std::span<const std::byte> list) {
    if (!command.segments) command.segments = std::make_unique<Segments>();
    const spec::Status refusal = command.segments->read(list);
    if (command.is_segmented()) {
        command.offered = command.segments->bytes();
        ++segmented_;
    }
    return refusal;
}

void Connection::drop_segments(Command& command) {
    if (!command.is_segmented()) return;
    command.segments->clear();
    --segmented_;
}

void Connection::recycle(Command& command) {
    poll_group_.release(command);
    command.next = std::exchange(free_, &command);
}

void Connection::discard(target::Request& request) {
    auto& command = static_cast<Command&>(request);
    give_back_capsule(command);
    queue_.mark_due();
    command.transfer = 0;
    drop_segments(command);
    recycle(command);
    --outstanding_;
    if (state_ == State::destroyed && quiet()) group_.remove_later(*this);
}

/// The NIC has the buffer of a command whose first segments are posted, until destroyed().
void Connection::discard_waiting() {
    queue_.fetches.consume([](storage::Io& io) {
        auto& command = static_cast<Command&>(io);
        if (!command.reading) abandon(command, spec::status::aborted_with_queue);
    });
    queue_.answers.consume([this](storage::Io& io) {
        auto& command = static_cast<Command&>(io);
        if (!command.is_segmented() || state_ == State::destroyed) return discard(command);
        command.transfer = 0;
        drop_segments(command);
        --outstanding_;
        sent_.push(command);
    });
}

void Connection::completed_unusually(rdma::FinishedWork work) {
    const WorkKind kind = kind_of(work.id);
    if (kind == marker_work) {
        sends_ended_ = true;
        return advance_drain();
    }
    if (kind == receive_work) {
        ring_->repost(object_of<Receive>(work.id, kind));
        advance_drain();
        queue_.mark_due();
    }
    if (work.status == IBV_WC_LOC_LEN_ERR && kind == receive_work) {
        return close({target::CloseCode::protocol_error, "a capsule was too long"});
    }
    if (!open()) return;
    if (work.status != IBV_WC_SUCCESS)
        return fail(ibv_wc_status_str(static_cast<ibv_wc_status>(work.status)));
    if (kind == segment_write_work || kind == segment_read_work) {
        ++free_slots_;
        if (kind == segment_read_work) ++read_credits_;
        queue_.mark_due();
    }
}

void Connection::refused(const char* what, int error) {
    fail(fmt::format("the device refused {}{}", what, error ? ": " + errno_text(error) : ""));
}

void Connection::connected(const target::Controller& controller, const std::string& subsystem) {
    group_.tell_owner(&GroupOwner::identified, setup_.origin.id,
                      Identification{controller.host.nqn, subsystem, controller.id});
}

void Connection::admitted() {
    group_.tell_owner(&GroupOwner::admitted, setup_.origin.id);
}

void Connection::quiesce() {
    if (state_ == State::serving) state_ = State::quiescing;
    most_outstanding_ = 0;
}

void Connection::closed(const target::CloseReason& reason) {
    state_ = State::closing;
    most_outstanding_ = 0;
    if (!ring_->is_shared()) ring_->stop();
    discard_waiting();
    group_.tell_owner(&GroupOwner::closing, setup_.origin.id, reason);
}

/// The queue pair is in error by now, so the marker completes once all that was posted before it has.
void Connection::drain(bool device_alive) {
    state_ = State::draining;
    if (!device_alive) return finish_drain();
    drain_limit_.start(send_marker() ? Duration(time_to_flush_sends) : time_to_flush_receives);
}

void Connection::receives_ended() {
    receives_ended_ = true;
    advance_drain();
}

/// Ends the drain at once: nothing more completes, and a removed device's descriptors stay readable.
void Connection::device_lost() {
    device_lost_ = true;
    advance_drain();
}

/// Always uses the timer, because this may be called while a batch of completions is being processed.
void Connection::advance_drain() {
    if (state_ != State::draining || !(sends_ended_ || device_lost_)) return;
    // A queue pair's own receives need no waiting for, except to spare it a reset.
    const bool awaits_receives = ring_->is_shared() || setup_.completions->needs_reset_before_destroy();
    const bool waits = awaits_receives && !all_receives_ended() && !device_lost_;
    drain_limit_.start(waits ? time_to_flush_receives : Duration::zero());
}

void Connection::finish_drain() {
    state_ = State::drained;
    group_.empty_completion_queue(*this);  // mlx5 would purge our shared receives with the queue pair
    if (setup_.completions->needs_reset_before_destroy()) {
        if (!sends_ended_ || !all_receives_ended()) group_.reset_queue_pair(*this);

        // libmlx5 remembers the last queue pair until the next poll, and from rdma-core 55 a destroy clears
        // that.
        group_.empty_completion_queue(*this);
    }
    queue_pair_ = nullptr;
    group_.tell_owner(&GroupOwner::drained, setup_.origin.id);
}

void Connection::destroyed() {
    state_ = State::destroyed;
    sent_.consume([this](storage::Io& io) { recycle(static_cast<Command&>(io)); });
    for (const auto& command : commands_) {
        if (std::exchange(command->reading, false)) abandon(*command, spec::status::aborted_with_queue);
    }
    if (quiet()) group_.remove_later(*this);
}

}  // namespace nvmeofd::transport
