#include <fmt/core.h>

#include <cstring>

#include "nvmf/transport/connection_path.hpp"

namespace nvmeofd::transport {
namespace {

constexpr std::chrono::seconds time_to_flush_sends{2};

/// For IBV_EVENT_QP_LAST_WQE_REACHED once the sends have ended: Linux 6.1's rxe never raises it.
constexpr std::chrono::milliseconds time_to_flush_receives{200};

uint64_t work_id(const void* object, WorkKind kind) {
    return reinterpret_cast<uint64_t>(object) | kind;
}

}  // namespace

Connection::Connection(Reactor& reactor, const ConnectionSetup& setup, std::shared_ptr<ReceiveRing> ring,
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
      reactor_(reactor),
      shard_(reactor.shard()),
      setup_(setup),
      queue_(shard_, *this, setup.origin),
      receives_ended_(!ring_->is_shared()),
      drain_limit_(shard_.poller(), [this] { finish_drain(); }) {}

Connection::~Connection() = default;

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
    close({target::EndReason::protocol_error,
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
    if (sgl.type() != spec::SglType::in_capsule) return spec::status::sgl_type_invalid;

    // Beyond the bytes that arrived lies whatever another host left in the page.
    const uint32_t length = sgl.in_capsule_length();
    if (sgl.address > data_bytes) return spec::status::sgl_offset_invalid;
    if (length > data_bytes - sgl.address) return spec::status::sgl_length_invalid;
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

void Connection::answer_unusually(Command& command) {
    needs_flush();  // it may have given a receive back
    if (std::exchange(command.unanswered, false) || !open()) return discard(command);
    waiting_responses_.push(command);
    queue_waiting();
}

void Connection::discard(Command& command) {
    command.transfer = 0;
    recycle(command);
    --outstanding_;
    if (state_ == State::destroyed && quiet()) reactor_.remove_later(*this);
}

/// Responses go first, as they give buffers back.
void Connection::queue_waiting() {
    while (!waiting_responses_.empty() && free_slots_ >= 2) {
        queue_response(static_cast<Command&>(waiting_responses_.pop()));
    }
    congested_ = !waiting_responses_.empty();
    while (!congested_ && !waiting_reads_.empty() && read_credits_ && free_slots_) {
        queue_read(static_cast<Command&>(waiting_reads_.pop()));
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
        return close({target::EndReason::protocol_error, "a capsule was too long"});
    }
    if (completion.status != IBV_WC_SUCCESS && open()) fail(ibv_wc_status_str(completion.status));
}

void Connection::fail(std::string why) {
    close({target::EndReason::transport_error, std::move(why)});
}

void Connection::refused(const char* what, int error) {
    fail(fmt::format("the device refused {}{}", what, error ? ": " + errno_text(error) : ""));
}

void Connection::connected(const target::Controller& controller, const std::string& subsystem) {
    reactor_.tell_owner(
        [id = setup_.origin.id, who = Identification{controller.host.nqn, subsystem, controller.id}](
            ReactorOwner& owner) { owner.identified(id, who); });
}

void Connection::admitted() {
    reactor_.tell_owner([id = setup_.origin.id](ReactorOwner& owner) { owner.admitted(id); });
}

void Connection::quiesce() {
    if (state_ == State::serving) state_ = State::quiescing;
}

void Connection::closed(const target::Ending& ending) {
    state_ = State::closing;
    congested_ = true;
    if (!ring_->is_shared()) ring_->stop();
    queue_pair_.take_queued();
    waiting_responses_.consume([this](storage::Io& io) { discard(static_cast<Command&>(io)); });
    waiting_reads_.consume(
        [](storage::Io& io) { abandon(static_cast<Command&>(io), spec::status::aborted_with_queue); });
    reactor_.tell_owner([id = setup_.origin.id, ending](ReactorOwner& owner) { owner.closing(id, ending); });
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

/// Nothing more will complete, and a removed device's descriptors keep the poller awake until it lets go.
void Connection::device_lost() {
    sends_ended_ = true;
    receives_ended();
}

/// Through the timer even when all is done, as this may be called from within a completion queue's batch.
void Connection::advance_drain() {
    if (state_ != State::draining || !sends_ended_) return;
    drain_limit_.start(receives_ended_ ? Duration::zero() : time_to_flush_receives);
}

void Connection::finish_drain() {
    state_ = State::drained;
    reactor_.empty_completion_queue(*this);  // mlx5 would purge our shared receives with the queue pair
    reactor_.tell_owner([id = setup_.origin.id](ReactorOwner& owner) { owner.drained(id); });
}

void Connection::destroyed() {
    state_ = State::destroyed;
    sent_.consume([this](storage::Io& io) { recycle(static_cast<Command&>(io)); });
    for (const auto& command : commands_) {
        if (std::exchange(command->reading, false)) abandon(*command, spec::status::aborted_with_queue);
    }
    if (quiet()) reactor_.remove_later(*this);
}

}  // namespace nvmeofd::transport
