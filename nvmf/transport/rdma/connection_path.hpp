#pragma once

#include "nvmf/target/io/queue_path.hpp"
#include "nvmf/transport/rdma/rdma_poll_group.hpp"

// The fast path of a command on a healthy connection. It is inline, so that RdmaPollGroup::poll() compiles to
// one function. The other cases call into connection.cpp.
namespace nvmeofd::transport {

[[gnu::always_inline]] inline void Connection::needs_flush() {
    if (flush_due_) return;
    flush_due_ = true;
    group_.flush_later(*this);
}

[[gnu::always_inline]] inline void Connection::recycle(Command& command) {
    poll_group_.release(command);
    command.next = free_;
    free_ = &command;
}

[[gnu::always_inline]] inline void Connection::received(Receive& receive, uint32_t bytes) {
    needs_flush();
    if (state_ != State::serving || bytes < sizeof(spec::Command) || outstanding_ == entries_) [[unlikely]] {
        return refuse_capsule(receive, bytes);
    }
    Command& command = free_ ? *free_ : make_command();
    free_ = static_cast<Command*>(command.next);
    ++outstanding_;
    command.command = receive.command;

    const spec::Sgl& sgl = command.command.sgl;
    const uint32_t data_bytes = bytes - sizeof(spec::Command);
    if (sgl.type() == spec::SglType::keyed_invalidate || sgl.type() == spec::SglType::keyed) {
        command.capsule_data = nullptr;
        command.offered = sgl.keyed_length();
        ring_->repost(receive);
    } else if (sgl.rest == spec::Sgl::in_capsule(0, data_bytes).rest && sgl.address == 0 &&
               command.command.opcode == nvme_cmd_write && ring_->try_keep()) {
        command.receive = &receive;
        command.capsule_data = receive.page();
        command.capsule_memory = ring_->storage_key();
        command.offered = data_bytes;
    } else {
        return received_unusual_data(command, receive, data_bytes);
    }
    queue_.submit(command);
}

[[gnu::always_inline]] inline void Connection::queue_response(Command& command) {
    const spec::Sgl& sgl = command.command.sgl;
    const uint32_t key = sgl.key();
    command.response.opcode = sgl.type() == invalidating_type_ ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND;
    command.response.invalidate_rkey = key;
    if (!inline_responses_) [[unlikely]] {
        *reinterpret_cast<spec::Completion*>(command.response_piece.addr) = command.completion;
    }

    if (const uint32_t bytes = command.transfer) {
        command.transfer = 0;
        const Buffer* const buffer = command.buffer;
        command.data_piece.addr = reinterpret_cast<uint64_t>(buffer ? buffer->data : keys_.zeroes);
        command.data_piece.length = bytes;
        command.data_piece.lkey = buffer ? keys_.regions[buffer->region] : keys_.zeroes_key;
        command.write.wr.rdma.remote_addr = sgl.address;
        command.write.wr.rdma.rkey = key;
        queue_pair_.queue(command.write, command.response);
        free_slots_ -= command.send_slots = 2;
    } else {
        queue_pair_.queue(command.response);
        free_slots_ -= command.send_slots = 1;
    }
    --outstanding_;
    sent_.push(command);
    last_queued_ = &command;
    needs_flush();
}

[[gnu::always_inline]] inline void Connection::answer(Command& command) {
    if (command.capsule_data) {
        if (Receive* const receive = std::exchange(command.receive, nullptr)) [[likely]] {
            ring_->give_back(*receive);
        } else {
            command.copied.reset();
        }
    }
    if (slow_path_ || free_slots_ < 2 || command.unanswered) [[unlikely]] {
        return answer_unusually(command);
    }
    queue_response(command);
}

[[gnu::always_inline]] inline void Connection::queue_read(Command& command) {
    const spec::Sgl& sgl = command.command.sgl;
    command.data_piece = {reinterpret_cast<uint64_t>(command.buffer->data), command.transfer,
                          keys_.regions[command.buffer->region]};
    command.read.wr.rdma.remote_addr = sgl.address;
    command.read.wr.rdma.rkey = sgl.key();
    command.reading = true;
    --free_slots_;
    --read_credits_;
    queue_pair_.queue(command.read);
    needs_flush();
}

/// READs beyond the agreed depth would stall all that is behind them in the send queue.
[[gnu::always_inline]] inline void Connection::fetch(Command& command) {
    if (slow_path_) [[unlikely]] {
        return fetch_unusually(command);
    }
    if (!read_credits_ || !free_slots_ || !waiting_reads_.empty()) return waiting_reads_.push(command);
    queue_read(command);
}

[[gnu::always_inline]] inline void Connection::data_read(Command& command) {
    if (!open()) [[unlikely]] {
        return;  // destroyed() takes care of it
    }
    command.reading = false;
    ++free_slots_;
    ++read_credits_;
    if (slow_path_) [[unlikely]] {
        queue_waiting();
    } else if (!waiting_reads_.empty()) {
        queue_read(static_cast<Command&>(waiting_reads_.pop()));
    }
    target::steps::go_on(command);
}

[[gnu::always_inline]] inline void Connection::responses_sent(Command& last) {
    if (!open()) [[unlikely]] {
        return;
    }
    for (Command* command = nullptr; command != &last;) {
        command = &static_cast<Command&>(sent_.pop());
        free_slots_ += command->send_slots;
        recycle(*command);
    }
    if (slow_path_ || !waiting_reads_.empty()) queue_waiting();
}

[[gnu::always_inline]] inline void Connection::flush() {
    flush_due_ = false;

    // Receives first: a host may send its next command as soon as it has a response.
    if (!ring_->flush() && !ring_->is_shared()) [[unlikely]] {
        return refused("a receive", 0);
    }
    if (!open() || !queue_pair_.has_queued()) return;

    Command* const last = std::exchange(last_queued_, nullptr);
    if (last) last->response.send_flags |= IBV_SEND_SIGNALED;
    const auto posting = queue_pair_.flush();
    if (last) last->response.send_flags &= ~IBV_SEND_SIGNALED;
    if (!posting.ok()) [[unlikely]] {
        refused("a work request", posting.error);
    }
}

}  // namespace nvmeofd::transport
