#pragma once

#include "nvmf/target/io/queue_path.hpp"
#include "nvmf/transport/rdma/rdma_poll_group.hpp"

// The fast path of a command on a healthy connection, but for posting. It is inline, so that it compiles into
// the loops that call it. The other cases call into connection.cpp.
namespace nvmeofd::transport {

[[gnu::always_inline]] inline void Connection::give_back_capsule(Command& command) {
    if (!command.capsule_data) return;
    if (Receive* const receive = std::exchange(command.receive, nullptr)) [[likely]] {
        ring_->give_back(*receive);
    } else {
        command.copied.reset();
    }
}

[[gnu::always_inline]] inline void Connection::received(Receive& receive, uint32_t bytes) {
    queue_.mark_due();
    if (bytes < sizeof(spec::Command) || outstanding_ >= most_outstanding_) [[unlikely]] {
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
        command.capsule_data = ring_->page_of(receive);
        command.capsule_memory = ring_->storage_key();
        command.offered = data_bytes;
    } else {
        return received_unusual_data(command, receive, data_bytes);
    }
    queue_.submit(command);
}

[[gnu::always_inline]] inline void Connection::data_read(Command& command) {
    if (!open()) [[unlikely]] {
        return;  // destroyed() takes care of it
    }
    command.reading = false;
    ++free_slots_;
    ++read_credits_;
    queue_.mark_due();
    command.then(command);
}

[[gnu::always_inline]] inline void Connection::responses_sent(Command& last) {
    if (!open()) [[unlikely]] {
        return;
    }
    free_slots_ += last.send_slots;
    Fifo<storage::Io> finished;
    sent_.move_front(last, finished);
    if (last.after_data) {
        target::PollGroup& poll_group = poll_group_;
        for (storage::Io* io = finished.first(); io; io = io->next)
            poll_group.release(static_cast<Command&>(*io));
    }
    last.next = std::exchange(free_, &static_cast<Command&>(finished.front()));
    if (!queue_.answers.empty() || !queue_.fetches.empty()) queue_.mark_due();
}

}  // namespace nvmeofd::transport
