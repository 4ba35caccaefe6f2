#include <fmt/core.h>

#include <cstring>

#include "nvmf/transport/rdma/connection_path.hpp"

namespace nvmeofd::transport {
namespace {

constexpr std::chrono::seconds time_to_flush_sends{2};

/// For IBV_EVENT_QP_LAST_WQE_REACHED once the sends have ended: Linux 6.1's rxe never raises it.
constexpr std::chrono::milliseconds time_to_flush_receives{200};

uint64_t work_id(const void* object, WorkKind kind) {
    return reinterpret_cast<uint64_t>(object) | kind;
}

}  // namespace

Connection::Connection(RdmaPollGroup& group, const ConnectionSetup& setup, std::shared_ptr<ReceiveRing> ring,
                       const LocalKeys& keys)
    : inline_responses_(!setup.responses),
      invalidating_type_(setup.can_invalidate ? spec::SglType::keyed_invalidate : spec::SglType{0xff}),
      number_(setup.queue_pair->number()),
      entries_(setup.origin.entries),
      free_slots_(setup.send_slots - 1),
      read_credits_(setup.read_depth),
      queue_pair_(*setup.queue_pair),
      ring_(std::move(ring)),
      keys_(keys),
      group_(group),
      poll_group_(group.poll_group()),
      setup_(setup),
      queue_(poll_group_, group, *this, setup.origin),
      receives_ended_(!ring_->is_shared()),
      drain_limit_(poll_group_.poller(), [this] { finish_drain(); }) {}

Command& Connection::make_command() {
    const size_t index = commands_.size();
    NVMEOFD_ASSERT(index < entries_ + setup_.send_slots);
    Command& command = *commands_.emplace_back(std::make_unique<Command>());
    command.connection = this;
    queue_.enroll(command);

    const void* const response = inline_responses_
                                     ? static_cast<void*>(&command.completion)
                                     : setup_.responses->data() + index * sizeof(spec::Completion);
    command.response_piece = {reinterpret_cast<uint64_t>(response), sizeof(spec::Completion),
                              setup_.responses_key};
    command.response = {.wr_id = work_id(&command, response_work),
                        .sg_list = &command.response_piece,
                        .num_sge = 1,
                        .send_flags = inline_responses_ ? unsigned{IBV_SEND_INLINE} : 0};
    command.write = {.wr_id = work_id(&command, write_work),
                     .next = &command.response,
                     .sg_list = &command.data_piece,
                     .num_sge = 1,
                     .opcode = IBV_WR_RDMA_WRITE};
    command.read = {.wr_id = work_id(&command, read_work),
                    .sg_list = &command.data_piece,
                    .num_sge = 1,
                    .opcode = IBV_WR_RDMA_READ,
                    .send_flags = IBV_SEND_SIGNALED};
    return command;
}

void Connection::refuse_capsule(Receive& receive, uint32_t bytes) {
    ring_->repost(receive);
    if (state_ != State::serving) return;
    close({target::CloseCode::protocol_error,
           bytes < sizeof(spec::Command)
               ? fmt::format("a capsule of {} bytes is too short for a command", bytes)
               : fmt::format("more commands than the queue's {} entries", entries_)});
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
    const uint32_t length = sgl.in_capsule_length();
    if (sgl.address > data_bytes) return spec::status::sgl_offset_invalid;
    if (length > data_bytes - sgl.address) return spec::status::sgl_length_invalid;
    if (is_list) return take_segments(command, {receive.page() + sgl.address, length});
    if (length == 0) return spec::status::success;
    if (!command.command.sends_data()) return spec::status::sgl_type_invalid;

    if (ring_->try_keep()) {
        command.receive = &receive;
        command.capsule_data = receive.page();
        command.capsule_memory = ring_->storage_key();
    } else {
        command.copied = std::make_unique_for_overwrite<Command::Page>();
        command.capsule_data = command.copied->bytes.data();
        command.capsule_memory = storage::unregistered_memory;
    }
    const std::byte* const data = receive.page() + sgl.address;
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
        slow_path_ = true;
    }
    return refusal;
}

void Connection::drop_segments(Command& command) {
    if (!command.is_segmented()) return;
    command.segments->clear();
    --segmented_;
}

ibv_sge Connection::local_data(const Command& command) const {
    const Buffer* const buffer = command.buffer;
    return {reinterpret_cast<uint64_t>(buffer ? buffer->data : keys_.zeroes), command.transfer,
            buffer ? keys_.regions[buffer->region] : keys_.zeroes_key};
}

/// One at a time, as a small queue has fewer send slots than a command may have segments.
void Connection::write_segment(Command& command) {
    ibv_send_wr& request = command.segments->next(IBV_WR_RDMA_WRITE, local_data(command));
    request.wr_id = segment_write_work;
    if (!command.segments->under_way()) command.transfer = 0;
    --free_slots_;
    queue_pair_.queue(request);
    needs_flush();
}

void Connection::read_segment(Command& command) {
    ibv_send_wr& request = command.segments->next(IBV_WR_RDMA_READ, local_data(command));
    request.wr_id = command.segments->under_way() ? uint64_t{segment_read_work} : command.read.wr_id;
    command.reading = true;
    --free_slots_;
    --read_credits_;
    queue_pair_.queue(request);
    needs_flush();
}

void Connection::fetch_unusually(Command& command) {
    if (!open()) return abandon(command, spec::status::aborted_with_queue);
    waiting_reads_.push(command);
    queue_waiting();
}

void Connection::answer_unusually(Command& command) {
    needs_flush();  // it may have given a receive back
    if (std::exchange(command.unanswered, false) || !open()) return discard(command);
    waiting_responses_.push(command);
    queue_waiting();
}

void Connection::discard(Command& command) {
    command.transfer = 0;
    drop_segments(command);
    recycle(command);
    --outstanding_;
    if (state_ == State::destroyed && quiet()) group_.remove_later(*this);
}

/// Responses go first, as they give buffers back.
void Connection::queue_waiting() {
    while (!waiting_responses_.empty() && free_slots_ >= 2) {
        auto& command = static_cast<Command&>(waiting_responses_.front());
        if (command.is_segmented() && command.transfer) {
            write_segment(command);
            continue;
        }
        waiting_responses_.pop();
        drop_segments(command);
        queue_response(command);
    }
    slow_path_ = !waiting_responses_.empty() || segmented_;
    while (waiting_responses_.empty() && !waiting_reads_.empty() && read_credits_ && free_slots_) {
        auto& command = static_cast<Command&>(waiting_reads_.front());
        if (command.is_segmented()) {
            read_segment(command);
            if (command.segments->under_way()) continue;
        } else {
            queue_read(command);
        }
        waiting_reads_.pop();
    }
}

void Connection::completed_unusually(const ibv_wc& completion) {
    const uint64_t kind = completion.wr_id & work_kind_mask;
    if (kind == marker_work) {
        sends_ended_ = true;
        return advance_drain();
    }
    if (kind == receive_work) {
        ring_->repost(*reinterpret_cast<Receive*>(completion.wr_id));
        needs_flush();
    }
    if (completion.status == IBV_WC_LOC_LEN_ERR && kind == receive_work) {
        return close({target::CloseCode::protocol_error, "a capsule was too long"});
    }
    if (!open()) return;
    if (completion.status != IBV_WC_SUCCESS) return fail(ibv_wc_status_str(completion.status));
    if (kind == segment_write_work || kind == segment_read_work) {
        ++free_slots_;
        if (kind == segment_read_work) ++read_credits_;
        queue_waiting();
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
}

void Connection::closed(const target::CloseReason& reason) {
    state_ = State::closing;
    slow_path_ = true;
    if (!ring_->is_shared()) ring_->stop();
    queue_pair_.take_queued();
    // The NIC has the buffer of a command whose first segments are posted, until destroyed().
    waiting_responses_.consume([this](storage::Io& io) {
        auto& command = static_cast<Command&>(io);
        if (!command.is_segmented()) return discard(command);
        command.transfer = 0;
        drop_segments(command);
        --outstanding_;
        sent_.push(command);
    });
    waiting_reads_.consume([](storage::Io& io) {
        auto& command = static_cast<Command&>(io);
        if (!command.reading) abandon(command, spec::status::aborted_with_queue);
    });
    group_.tell_owner(&GroupOwner::closing, setup_.origin.id, reason);
}

/// The queue pair is in error by now, so the marker completes once all that was posted before it has.
void Connection::drain(bool device_alive) {
    state_ = State::draining;
    if (!device_alive) return finish_drain();

    marker_piece_ = {reinterpret_cast<uint64_t>(keys_.zeroes), 0, keys_.zeroes_key};
    marker_ = {.wr_id = marker_work,
               .sg_list = &marker_piece_,
               .num_sge = 1,
               .opcode = IBV_WR_RDMA_WRITE,
               .send_flags = IBV_SEND_SIGNALED};
    queue_pair_.queue(marker_);
    drain_limit_.start(queue_pair_.flush().ok() ? Duration(time_to_flush_sends) : time_to_flush_receives);
}

void Connection::receives_ended() {
    receives_ended_ = true;
    advance_drain();
}

/// Ends the drain at once: nothing more completes, and a removed device's descriptors stay readable.
void Connection::device_lost() {
    sends_ended_ = true;
    receives_ended();
}

/// Always uses the timer, because this may be called while a batch of completions is being processed.
void Connection::advance_drain() {
    if (state_ != State::draining || !sends_ended_) return;
    drain_limit_.start(receives_ended_ ? Duration::zero() : time_to_flush_receives);
}

void Connection::finish_drain() {
    state_ = State::drained;
    group_.empty_completion_queue(*this);  // mlx5 would purge our shared receives with the queue pair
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
