#pragma once

#include "nvmf/target/io/queue_path.hpp"
#include "nvmf/transport/tcp/tcp_poll_group.hpp"

// From the socket to Queue::submit(). It is inline, so that it compiles into the loop that calls it. The
// unusual cases call into connection.cpp.
namespace nvmeofd::transport::tcp {

[[gnu::always_inline]] inline void Connection::list_as_readable() {
    if (!std::exchange(listed_, true)) group_.readable().push(*this);
}

/// The input of a host that has closed its connection is never read: it may have sent those commands again
/// by another path, and newer ones after them (promise 3).
[[gnu::always_inline]] inline bool Connection::take_readable() {
    listed_ = false;
    if (state_ == State::serving && !hung_up_) [[likely]] {
        return true;
    }
    if (hung_up_ && state_ != State::closed) lose(socket_.take_error());
    if (state_ == State::closed) queue_.mark_due();
    // What follows stays in the socket, for the next process.
    return state_ == State::quiescing && !quiet();
}

[[gnu::always_inline]] inline void Connection::prepare_receive(net::Transfer& transfer,
                                                               std::span<iovec, 2> pieces,
                                                               std::span<std::byte> staging) {
    // Large data tends to be followed by more. Reading little beyond it lets that go straight to its buffer
    // too.
    constexpr size_t large_bytes = 16 * KiB;
    constexpr size_t room_for_headers = 512;
    const std::span<std::byte> data = tls_ ? std::span<std::byte>() : reader_.wanted_data();
    pieces[0] = {data.data(), data.size()};
    pieces[1] = {staging.data(), data.size() >= large_bytes ? room_for_headers : staging.size()};
    transfer.socket = socket_.get();
    transfer.message.msg_iov = pieces.data();
    transfer.message.msg_iovlen = pieces.size();
}

[[gnu::always_inline]] inline void Connection::received(const net::Transfer& transfer) {
    if (hung_up_ || !open() || net::would_block(transfer.result)) [[unlikely]] {
        return;
    }
    if (transfer.result <= 0) [[unlikely]] {
        return lose(static_cast<int>(-transfer.result));
    }
    moved_ = true;
    const iovec& data = transfer.message.msg_iov[0];
    const iovec& staging = transfer.message.msg_iov[1];
    const auto count = static_cast<size_t>(transfer.result);
    if (count == data.iov_len + staging.iov_len) list_as_readable();  // no event comes for the rest
    const size_t placed = std::min(count, data.iov_len);
    const std::span staged(static_cast<const std::byte*>(staging.iov_base), count - placed);
    tls_ ? decrypt(staged) : read(placed, staged);
}

[[gnu::always_inline]] inline Command& Connection::take_command() {
    Command& command = free_ ? *free_ : make_command();
    free_ = static_cast<Command*>(command.next);
    ++outstanding_;
    return command;
}

[[gnu::always_inline]] inline bool Connection::begin(const std::byte* header, uint32_t data_bytes,
                                                     std::byte*& destination) {
    if (pdu::load<pdu::PduType>(header) != pdu::PduType::command)
        return begin_data(header, data_bytes, destination);
    if (outstanding_ >= most_outstanding_ || data_bytes > most_capsule_bytes_) [[unlikely]] {
        return refuse_capsule(header, data_bytes);
    }
    Command& command = take_command();
    std::memcpy(&command.command, header + offsetof(pdu::CommandPdu, command), sizeof(spec::Command));
    arriving_ = &command;
    arriving_bytes_ = data_bytes;
    if (data_bytes) {
        group_.pages().take(command.pages, data_bytes);
        destination = command.pages.memory.get();
    }
    return true;
}

[[gnu::always_inline]] inline bool Connection::end(bool intact) {
    Command& command = *std::exchange(arriving_, nullptr);
    if (command.stage == Command::Stage::receiving) {
        end_data(command, intact);
    } else if (!intact) [[unlikely]] {
        queue_.refuse(command, spec::status::transient_transport_error);
    } else if (state_ == State::serving || queue_.awaits_fused_partner()) [[likely]] {
        start_command(command, arriving_bytes_);
    } else {
        set_aside(command, arriving_bytes_);
    }
    return open();
}

[[gnu::always_inline]] inline void Connection::start_command(Command& command, uint32_t data_bytes) {
    const spec::Sgl& sgl = command.command.sgl;
    command.capsule_data = command.pages.memory.get();
    command.offered = sgl.length();
    const bool usual = data_bytes == 0 ? sgl.type() == spec::SglType::transport &&
                                             sgl.length() <= target::limits::transfer_bytes
                                       : sgl.rest == spec::Sgl::in_capsule(0, data_bytes).rest &&
                                             sgl.address == 0 && command.command.opcode == nvme_cmd_write;
    if (!usual) [[unlikely]] {
        return start_unusual_command(command, data_bytes);
    }
    queue_.submit(command);
}

}  // namespace nvmeofd::transport::tcp
