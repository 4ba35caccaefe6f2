#pragma once

#include "nvmf/transport/tcp/tcp_poll_group.hpp"

// From a queue's fetches and answers to the socket. It is inline, so that it compiles into the loop that
// calls it. A command's PDUs are framed once, and are then sent whole and in order, however little the socket
// takes.
namespace nvmeofd::transport::tcp {

[[gnu::always_inline]] inline const std::byte* data_of(const Command& command) {
    return command.buffer ? command.buffer->data : TcpPollGroup::zeroes();
}

[[gnu::always_inline]] inline void Connection::recycle(Command& command) {
    poll_group_.release(command);
    command.transfer = 0;
    command.next = std::exchange(free_, &command);
    --outstanding_;
}

/// One R2T asks for all the data, as its buffer is held by now.
[[gnu::always_inline]] inline void Connection::frame_request_for_data(Command& command) {
    const pdu::DataPdu request{.header = {pdu::PduType::ready_to_transfer},
                               .command_id = command.command.id,
                               .tag = command.tag,
                               .length = command.transfer};
    command.head_bytes = framing_.write_header(command.head.data(), request, 0);
    command.data_bytes = command.tail_bytes = 0;
    command.stage = Command::Stage::asking;
    command.received = 0;
    command.corrupt = false;
    command.sweeps = 0;
    ++awaiting_data_;
    outgoing_.push(command);
}

[[gnu::always_inline]] inline void Connection::frame_answer(Command& command) {
    group_.pages().give_back(command.pages);
    spec::Completion completion = command.completion;
    completion.sq_head = queue_.head();

    // A command that succeeds has to fill its buffer. Linux otherwise resets, or passes on stale memory.
    uint32_t data_bytes = command.transfer;
    if (!data_bytes && !command.command.sends_data() && !completion.status()) data_bytes = command.offered;
    command.data_bytes = data_bytes;
    outgoing_.push(command);

    size_t tail_bytes = 0;
    bool implied = false;
    command.head_bytes = 0;
    if (data_bytes) {
        // The flag leaves no room for the queue's head or a result.
        implied = completion.sq_head == 0xffff && completion.result == 0;
        const uint8_t flags = pdu::last_pdu | (implied ? pdu::implies_success : 0);
        const pdu::DataPdu data{.header = {pdu::PduType::controller_data, flags},
                                .command_id = completion.command_id,
                                .length = data_bytes};
        command.head_bytes = framing_.write_header(command.head.data(), data, data_bytes);
        tail_bytes = framing_.write_trailer(command.tail.data(), {data_of(command), data_bytes});
    }
    if (!implied) {
        const pdu::ResponsePdu response{{pdu::PduType::response}, completion};
        tail_bytes += framing_.write_header(&command.tail[tail_bytes], response, 0);
    }
    command.tail_bytes = tail_bytes;
}

/// Lists unsent output until it has `most_bytes` or more, and sets `offered_bytes_`. Returns how many pieces.
[[gnu::always_inline]] inline size_t Connection::gather(std::span<iovec, most_pieces> pieces,
                                                        size_t most_bytes) {
    iovec* piece = pieces.data();
    const iovec* const last_start = pieces.data() + pieces.size() - 3;
    size_t bytes = 0;
    for (storage::Io* io = outgoing_.first();
         io && piece <= last_start && bytes < most_bytes + sent_of_first_; io = io->next) {
        auto& command = static_cast<Command&>(*io);
        if (command.head_bytes) *piece++ = {command.head.data(), command.head_bytes};
        if (command.data_bytes) *piece++ = {const_cast<std::byte*>(data_of(command)), command.data_bytes};
        if (command.tail_bytes) *piece++ = {command.tail.data(), command.tail_bytes};
        bytes += command.output_bytes();
    }
    offered_bytes_ = bytes - sent_of_first_;
    size_t skipped = sent_of_first_;
    for (iovec* first = pieces.data(); skipped; ++first) {
        const size_t count = std::min(skipped, first->iov_len);
        *first = {static_cast<std::byte*>(first->iov_base) + count, first->iov_len - count};
        skipped -= count;
    }
    return piece - pieces.data();
}

/// The kernel or the TLS session has copied `bytes` of output, so their buffers are free.
[[gnu::always_inline]] inline void Connection::advance(size_t bytes) {
    bytes += sent_of_first_;
    storage::Io* io = outgoing_.first();
    while (io && bytes >= static_cast<Command*>(io)->output_bytes()) {
        auto& command = static_cast<Command&>(*std::exchange(io, io->next));
        bytes -= command.output_bytes();
        if (command.stage == Command::Stage::asking) {
            command.stage = Command::Stage::receiving;
        } else {
            recycle(command);
        }
    }
    outgoing_.drop_before(io);
    sent_of_first_ = bytes;
}

[[gnu::always_inline]] inline bool Connection::prepare_send(net::Transfer& transfer,
                                                            std::span<iovec, most_pieces> pieces) {
    // Bounds how long one connection keeps the poller in the kernel.
    constexpr size_t most_bytes = 512 * KiB;
    if (open()) [[likely]] {
        queue_.fetches.consume([&](storage::Io& io) { frame_request_for_data(static_cast<Command&>(io)); });
        queue_.answers.consume([&](storage::Io& io) { frame_answer(static_cast<Command&>(io)); });
    } else {
        discard_waiting();
    }
    if (!writable_ || !has_output() || state_ == State::closed) return false;
    transfer.socket = socket_.get();
    transfer.message.msg_iov = pieces.data();
    transfer.message.msg_iovlen = tls_ ? encrypt(pieces) : gather(pieces, most_bytes);
    // Cleared beforehand, because the event that follows a short send can come within the same call.
    writable_ = false;
    return transfer.message.msg_iovlen > 0;
}

[[gnu::always_inline]] inline void Connection::sent(const net::Transfer& transfer) {
    used_ = true;
    if (transfer.result < 0) [[unlikely]] {
        if (!net::would_block(transfer.result)) lose(static_cast<int>(-transfer.result));
        return;
    }
    const auto count = static_cast<size_t>(transfer.result);
    moved_ = true;
    writable_ |= count == offered_bytes_;
    tls_ ? tls_->sent(count) : advance(count);
    if (has_output()) {
        if (writable_) queue_.mark_due();
    } else if (state_ == State::lingering) [[unlikely]] {
        socket_.stop_sending();
    }
}

}  // namespace nvmeofd::transport::tcp
