#include "nvmf/transport/rdma/connection_path.hpp"
#include "nvmf/transport/rdma/work_id.hpp"
#include "rdma/providers.hpp"

// What a connection puts on its send queue. The provider is a template parameter, so each work request is
// built once, in the form that the provider posts.
namespace nvmeofd::transport {
namespace {

rdma::RemoteBuffer remote_data(const Command& command) {
    return {command.command.sgl.address, command.command.sgl.key()};
}

}  // namespace

[[gnu::always_inline]] inline ibv_sge Connection::local_data(const Command& command) const {
    if (const Buffer* const buffer = command.buffer) [[likely]] {
        return {reinterpret_cast<uint64_t>(buffer->data), command.transfer, keys_.regions[buffer->region]};
    }
    return {reinterpret_cast<uint64_t>(keys_.zeroes), command.transfer, keys_.zeroes_key};
}

/// Returns whether it has any.
[[gnu::always_inline]] inline bool Connection::add_data(rdma::SendBatch auto& batch, Command& command) {
    if (!command.transfer) return false;
    batch.write(rdma::unsignalled, local_data(command), remote_data(command));
    command.transfer = 0;
    return true;
}

[[gnu::always_inline]] inline void Connection::add_response(rdma::SendBatch auto& batch, Command& command,
                                                            rdma::WorkId id, bool sends_inline) {
    const spec::Sgl& sgl = command.command.sgl;
    const rdma::Invalidate key =
        sgl.type() == invalidating_type_ ? rdma::Invalidate(sgl.key()) : std::nullopt;
    if (sends_inline) return batch.send_inline(id, std::as_bytes(std::span(&command.completion, 1)), key);
    *command.registered_response = command.completion;
    batch.send(id,
               {reinterpret_cast<uint64_t>(command.registered_response), sizeof(spec::Completion),
                setup_.responses_key},
               key);
}

/// Only the last response is signalled, and its completion stands for all of them.
[[gnu::always_inline]] inline void Connection::add_responses(rdma::SendBatch auto& batch, bool sends_inline) {
    const uint32_t slots_before = free_slots_;
    const uint32_t outstanding_before = outstanding_;
    const uint16_t head = queue_.head();
    auto* command = &static_cast<Command&>(queue_.answers.front());
    for (;; command = static_cast<Command*>(command->next)) {
        command->completion.sq_head = head;
        give_back_capsule(*command);
        if (add_data(batch, *command)) --free_slots_;
        --outstanding_;
        if (--free_slots_ < 2 || !command->next) break;
        add_response(batch, *command, rdma::unsignalled, sends_inline);
    }
    add_response(batch, *command, work_id(command, response_work), sends_inline);
    command->send_slots = slots_before - free_slots_;
    command->after_data = command->send_slots != outstanding_before - outstanding_;
    queue_.answers.move_front(*command, sent_);
}

/// READs beyond the agreed depth would stall all that is behind them in the send queue.
[[gnu::always_inline]] inline void Connection::add_reads(rdma::SendBatch auto& batch) {
    const uint32_t most = std::min(free_slots_, read_credits_);
    uint32_t left = most;
    storage::Io* next = &queue_.fetches.front();
    do {
        auto& command = static_cast<Command&>(*next);
        batch.read(work_id(&command, read_work), local_data(command), remote_data(command));
        command.reading = true;
        next = command.next;
    } while (--left && next);
    queue_.fetches.drop_before(next);
    free_slots_ -= most - left;
    read_credits_ -= most - left;
}

/// A shared ring tries again by itself.
[[gnu::always_inline]] inline void Connection::flush_receives() {
    if (!ring_->flush() && !ring_->is_shared()) [[unlikely]] {
        refused("a receive", 0);
    }
}

/// Receives first: a host may send its next command as soon as it has a response.
[[gnu::always_inline]] inline void Connection::post(rdma::SendBatch auto& batch) {
    const bool receiving = ring_->flush() || ring_->is_shared();
    const int error = batch.post();
    if (error || !receiving) [[unlikely]] {
        refused(error ? "a work request" : "a receive", error);
    }
}

/// Responses go first, as they give buffers back.
template <class QueuePair, bool sends_inline>
void Connection::flush_with(Connection& self) {
    const bool responding = !self.queue_.answers.empty();
    if (!self.open() || self.segmented_ || (responding && self.free_slots_ < 2)) [[unlikely]] {
        return self.flush_unusually();
    }
    self.queue_.clear_due();
    if (!responding && !self.may_read()) return self.flush_receives();

    auto batch = static_cast<QueuePair*>(self.queue_pair_)->begin_batch();
    if (responding) self.add_responses(batch, sends_inline);
    if (self.may_read()) self.add_reads(batch);
    self.post(batch);
    if (!self.queue_.answers.empty()) [[unlikely]] {
        self.queue_.mark_due();  // so that those that wait give their receives back
    }
}

Connection::Flush Connection::flush_for(const ConnectionSetup& setup) {
    return rdma::visit(*setup.queue_pair, [&]<class QueuePair>(QueuePair&) -> Flush {
        return setup.responses ? flush_with<QueuePair, false> : flush_with<QueuePair, true>;
    });
}

/// Segments go one at a time, as a small queue has fewer send slots than a command may have segments. So any
/// work request may be the last of a batch, and every segment and response is signalled.
void Connection::add_with_segments(rdma::SendBatch auto& batch) {
    while (may_respond()) {
        auto& command = static_cast<Command&>(queue_.answers.front());
        if (command.is_segmented() && command.transfer) {
            const auto [local, remote] = command.segments->next(local_data(command));
            batch.write(segment_write_work, local, remote);
            if (!command.segments->under_way()) command.transfer = 0;
            --free_slots_;
            continue;
        }
        drop_segments(command);
        free_slots_ -= command.send_slots = add_data(batch, command) ? 2 : 1;
        command.after_data = true;
        command.completion.sq_head = queue_.head();
        add_response(batch, command, work_id(&command, response_work), !setup_.responses);
        --outstanding_;
        queue_.answers.move_front(command, sent_);
    }
    while (may_read()) {
        auto& command = static_cast<Command&>(queue_.fetches.front());
        const auto [local, remote] = command.is_segmented()
                                         ? command.segments->next(local_data(command))
                                         : Segments::Piece{local_data(command), remote_data(command)};
        const bool last = !command.is_segmented() || !command.segments->under_way();
        batch.read(last ? work_id(&command, read_work) : segment_read_work, local, remote);
        command.reading = true;
        --free_slots_;
        --read_credits_;
        if (last) queue_.fetches.pop();
    }
}

/// It is closed, or a command has segments, or responses wait for send slots. A closed connection may be
/// removed before the next turn, so discarding must not make it due again.
void Connection::flush_unusually() {
    if (!open()) discard_waiting();
    queue_.clear_due();
    for (storage::Io* io = queue_.answers.first(); io; io = io->next)
        give_back_capsule(static_cast<Command&>(*io));
    if (!may_respond() && !may_read()) return flush_receives();
    rdma::visit(*queue_pair_, [this](auto& queue_pair) {
        auto batch = queue_pair.begin_batch();
        add_with_segments(batch);
        post(batch);
    });
}

bool Connection::send_marker() {
    return rdma::visit(*queue_pair_, [this](auto& queue_pair) {
        auto batch = queue_pair.begin_batch();
        batch.write(marker_work, {reinterpret_cast<uint64_t>(keys_.zeroes), 0, keys_.zeroes_key}, {});
        return batch.post() == 0;
    });
}

}  // namespace nvmeofd::transport
