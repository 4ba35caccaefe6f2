#include <fmt/format.h>

#include "nvmf/target/subsystem.hpp"
#include "nvmf/transport/tcp/connection_input.hpp"
#include "nvmf/transport/tcp/connection_output.hpp"

namespace nvmeofd::transport::tcp {
namespace {

using target::CloseCode;

/// A host waits for the answer to its Connect, so anyone can have only this many commands before that.
constexpr uint32_t commands_before_connect = 4;

/// A command that waits for its data keeps its disk open. Linux itself gives up on a command in half this
/// time.
constexpr unsigned seconds_to_send_data = 60;

/// How long a silent host may hold up a stop, and with it all other hosts. TCP retransmits after 200 ms.
constexpr std::chrono::milliseconds longest_stall{300};

/// Bounds the encrypted output that a connection holds outside its host's quota.
constexpr size_t most_encrypted_bytes = 128 * KiB;

}  // namespace

Connection::Connection(TcpPollGroup& group, ConnectionSetup& setup)
    : framing_(setup.framing),
      most_outstanding_(std::min<uint32_t>(commands_before_connect, setup.origin.entries)),
      group_(group),
      poll_group_(group.poll_group()),
      socket_(std::move(setup.socket)),
      tls_(std::move(setup.tls)),
      reader_(setup.framing.digests),
      queue_(poll_group_, group, *this, setup.origin),
      resumed_(setup.resumption.has_value()),
      lingering_(poll_group_.poller(), [this] { close_socket(); }) {}

void Connection::start(const ConnectionSetup& setup) {
    if (setup.resumption) {
        const Resumption& with = *setup.resumption;
        queue_.resume(with.subsystem, with.controller, *with.saved_controller, with.queue);
    }
    try {
        if (open()) group_.reactor().add(socket_.get(), *this);
        watched_ = open();
    } catch (const Error& error) {
        close({CloseCode::transport_error, error.what()});
    }
    if (open() && socket_.hung_up()) lose(socket_.take_error());
    if (open() && setup.resumption) resume(*setup.resumption);
    if (open()) read(0, setup.input);
    queue_.mark_due();
}

void Connection::resume(const Resumption& resumption) {
    if (poll_group_.poller().clock().now() > resumption.expiry)
        return close({CloseCode::transport_error, "it was not resumed in time"});
    for (const SavedCapsule& capsule : resumption.capsules) {
        const auto bytes = static_cast<uint32_t>(capsule.data.size());
        const pdu::CommandPdu header{{pdu::PduType::command}, capsule.command};
        std::byte* destination = nullptr;
        if (!begin(reinterpret_cast<const std::byte*>(&header), bytes, destination)) return;
        std::ranges::copy(capsule.data, destination);
        if (!end(true)) return;
    }
}

void Connection::ready(net::Readiness readiness) {
    hung_up_ |= readiness.hung_up();
    if (readiness.readable() || hung_up_) list_as_readable();
    if (readiness.writable() && !std::exchange(writable_, true)) queue_.mark_due();
}

void Connection::connected(const target::Controller& controller, const std::string& subsystem) {
    most_outstanding_ = queue_.origin().entries;
    if (queue_.origin().queue_id) most_capsule_bytes_ = spec::tcp_traits.in_capsule_bytes;
    if (resumed_) return;
    group_.tell_owner(&GroupOwner::identified, number(),
                      Identification{controller.host.nqn, subsystem, controller.id});
}

void Connection::admitted() {
    if (!resumed_) group_.tell_owner(&GroupOwner::admitted, number());
}

// Input

void Connection::read(size_t placed, std::span<const std::byte> bytes) {
    reader_.read(placed, bytes, *this);
}

void Connection::decrypt(std::span<const std::byte> records) {
    try {
        const std::span<std::byte> plain = group_.plain_record();
        while (open()) {
            const size_t count = tls_->decrypt(records, plain);
            if (count == 0) break;
            read(0, plain.first(count));
        }
    } catch (const Error& error) {
        return close(error.code() ? reason_for(error.code())
                                  : target::CloseReason{CloseCode::protocol_error, error.what()});
    }
}

Command& Connection::make_command() {
    Command& command = *commands_.emplace_back(std::make_unique<Command>());
    command.tag = static_cast<uint16_t>(commands_.size() - 1);
    queue_.enroll(command);
    return command;
}

bool Connection::refuse_capsule(const std::byte* header, uint32_t data_bytes) {
    violated(data_bytes > most_capsule_bytes_
                 ? pdu::Violation{pdu::FatalError::limit_exceeded, 0, "more data than a capsule may hold"}
                 : pdu::Violation{pdu::FatalError::sequence, 0, "more commands than its queue may have"},
             {header, sizeof(pdu::CommandPdu)});
    return false;
}

void Connection::start_unusual_command(Command& command, uint32_t data_bytes) {
    const spec::Sgl sgl = command.command.sgl;
    const auto refusal = [&]() -> spec::Status {
        if (sgl.type() == spec::SglType::transport)
            return data_bytes ? spec::status::sgl_type_invalid : spec::status::invalid_field;  // beyond MDTS
        // Some hosts leave the SGL blank when there is no data.
        if (sgl.type() != spec::SglType::in_capsule && (sgl.rest || data_bytes))
            return spec::status::sgl_type_invalid;
        if (sgl.rest == 0) return spec::status::success;
        if (sgl.address > data_bytes) return spec::status::sgl_offset_invalid;
        if (sgl.length() != data_bytes - sgl.address) return spec::status::sgl_length_invalid;
        return sgl.length() && !command.command.sends_data() ? spec::status::sgl_type_invalid
                                                             : spec::status::success;
    }();
    if (refusal) return queue_.refuse(command, refusal);
    if (command.offered == 0) command.capsule_data = nullptr;
    if (command.offered && sgl.address)
        std::memmove(command.capsule_data, command.capsule_data + sgl.address, command.offered);
    queue_.submit(command);
}

bool Connection::begin_data(const std::byte* header, uint32_t data_bytes, std::byte*& destination) {
    const auto data = pdu::load<pdu::DataPdu>(header);
    Command* const command = data.tag < commands_.size() ? commands_[data.tag].get() : nullptr;
    const auto wrong = [&]() -> std::optional<pdu::Violation> {
        if (!command || command->stage != Command::Stage::receiving)
            return pdu::Violation{pdu::FatalError::sequence, 0, "data that was not asked for"};
        if (data.command_id != command->command.id)
            return pdu::bad_field(offsetof(pdu::DataPdu, command_id), "data with the tag of another command");
        if (data.length != data_bytes || data_bytes == 0)
            return pdu::bad_field(offsetof(pdu::DataPdu, length), "data whose length is not that of its PDU");
        if (data.offset != command->received || data_bytes > command->transfer - command->received)
            return pdu::Violation{pdu::FatalError::out_of_range, 0, "data outside of what was asked for"};
        return std::nullopt;
    }();
    if (wrong) {
        violated(*wrong, {header, sizeof data});
        return false;
    }
    arriving_ = command;
    arriving_bytes_ = data_bytes;
    destination = command->buffer->data + data.offset;
    return true;
}

/// After a wrong digest the rest is still taken, as the host may be sending from the command's memory.
void Connection::end_data(Command& command, bool intact) {
    command.corrupt |= !intact;
    command.received += arriving_bytes_;
    if (command.received < command.transfer) return;
    command.stage = Command::Stage::other;
    --awaiting_data_;
    command.corrupt ? abandon(command, spec::status::transient_transport_error) : command.then(command);
}

// Output

/// Returns how many pieces there are to send: one, or none if the connection has failed.
size_t Connection::encrypt(std::span<iovec, most_pieces> pieces) {
    if (tls_->output().empty()) {
        // Small pieces share a record, as each record costs the host a decryption.
        const std::span<std::byte> record = group_.plain_record();
        size_t filled = 0;
        size_t taken = 0;
        try {
            for (const iovec& piece : pieces.first(gather(pieces, most_encrypted_bytes))) {
                std::span rest(static_cast<const std::byte*>(piece.iov_base),
                               std::min(piece.iov_len, most_encrypted_bytes - taken));
                taken += rest.size();
                while (!rest.empty()) {
                    const size_t count = std::min(rest.size(), record.size() - filled);
                    std::memcpy(&record[filled], rest.data(), count);
                    rest = rest.subspan(count);
                    filled = (filled + count) % record.size();
                    if (filled == 0) tls_->encrypt(record);
                }
            }
            if (filled) tls_->encrypt(record.first(filled));
        } catch (const Error& error) {
            close({CloseCode::transport_error, error.what()});
            close_socket();
            return 0;
        }
        advance(taken);
    }
    offered_bytes_ = tls_->output().size();
    pieces[0] = {const_cast<std::byte*>(tls_->output().data()), offered_bytes_};
    return 1;
}

bool Connection::sweep() {
    const auto is_overdue = [](const std::unique_ptr<Command>& command) {
        return command->stage != Command::Stage::other && ++command->sweeps > seconds_to_send_data;
    };
    if (awaiting_data_ && std::ranges::any_of(commands_, is_overdue)) {
        close({CloseCode::transport_error,
               fmt::format("the host has not sent a command's data for {} s", seconds_to_send_data)});
    }
    if (std::exchange(used_, false) || awaiting_data_) return true;
    if (tls_) tls_->trim();
    if (outstanding_ == 0) {
        queue_.forget_requests();
        group_.note_freed(commands_.size());
        commands_ = std::vector<std::unique_ptr<Command>>();
        free_ = nullptr;
    }
    return false;
}

// Closing

void Connection::violated(const pdu::Violation& violation, std::span<const std::byte> header) {
    state_ = State::lingering;
    close({CloseCode::protocol_error, fmt::format("the host sent {}", violation.what)});
    Command& carrier = take_command();
    carrier.head_bytes =
        pdu::write_termination(carrier.head.data(), pdu::PduType::controller_termination, violation, header);
    carrier.data_bytes = carrier.tail_bytes = 0;
    outgoing_.push(carrier);
    lingering_.start(time_to_read_termination);
}

void Connection::terminated(const pdu::Termination& termination) {
    close({CloseCode::protocol_error, "the host reported " + describe(termination)});
}

void Connection::lose(int error) {
    close(reason_for(error));
    close_socket();
}

void Connection::discard(target::Request& request) {
    drop(static_cast<Command&>(request));
    queue_.mark_due();
}

/// Ends a command that the target has handed over, wherever it is in sending or receiving.
void Connection::drop(Command& command) {
    if (std::exchange(command.stage, Command::Stage::other) != Command::Stage::other) {
        --awaiting_data_;
        return abandon(command, spec::status::aborted_with_queue);  // which brings it back as an answer
    }
    group_.pages().give_back(command.pages);
    recycle(command);
}

void Connection::discard_waiting() {
    queue_.fetches.consume(
        [](storage::Io& io) { abandon(static_cast<Command&>(io), spec::status::aborted_with_queue); });
    queue_.answers.consume([this](storage::Io& io) { drop(static_cast<Command&>(io)); });
    if (state_ != State::lingering) return;
    // An R2T that was being sent when the queue closed is complete by now.
    for (const auto& command : commands_) {
        if (command->stage == Command::Stage::receiving) drop(*command);
    }
    queue_.answers.consume([this](storage::Io& io) { drop(static_cast<Command&>(io)); });
}

void Connection::closed(const target::CloseReason& reason) {
    const bool lingers = state_ == State::lingering;
    state_ = State::lingering;
    reader_.stop();
    Command* const arriving = std::exchange(arriving_, nullptr);
    if (arriving && arriving->stage == Command::Stage::other) drop(*arriving);
    outstanding_ -= std::exchange(set_aside_, {}).size();

    // A termination request cannot start within another PDU.
    Command* const begun = sent_of_first_ ? static_cast<Command*>(&outgoing_.pop()) : nullptr;
    outgoing_.consume([this](storage::Io& io) { drop(static_cast<Command&>(io)); });
    if (begun) outgoing_.push(*begun);
    discard_waiting();
    queue_.mark_due();
    group_.tell_owner(&GroupOwner::closing, number(), reason);
    if (!lingers) close_socket();
}

/// The queue has closed already.
void Connection::close_socket() {
    if (state_ == State::closed) return;
    outgoing_.consume([this](storage::Io& io) { drop(static_cast<Command&>(io)); });
    sent_of_first_ = 0;
    discard_waiting();
    state_ = State::closed;
    lingering_.cancel();
    if (std::exchange(watched_, false)) group_.reactor().remove(socket_.get());
    if (socket_) socket_.shut_down();
    socket_ = {};
    tls_.reset();
    queue_.mark_due();
    group_.tell_owner(&GroupOwner::forgotten, number());
}

// Stopping

void Connection::quiesce() {
    if (state_ == State::serving) state_ = State::quiescing;
    moved_ = true;
}

void Connection::close_if_stalled(Time now) {
    const bool waits_for_host = open() && (awaiting_data_ || !reader_.between_pdus() || has_output());
    if (std::exchange(moved_, false) || !waits_for_host) last_moved_ = now;
    // Twice, with a turn between, as it may be this thread that has not run.
    const bool was_stalled = std::exchange(stalled_, now - last_moved_ > longest_stall);
    if (was_stalled && stalled_) close({CloseCode::stopping, "its host stalled within a command"});
}

bool Connection::quiet() const {
    return !open() || (outstanding_ == set_aside_.size() + queue_.event_requests().size() &&
                       reader_.between_pdus() && !has_output());
}

void Connection::set_aside(Command& command, uint32_t data_bytes) {
    const std::byte* const data = command.pages.memory.get();
    set_aside_.push_back({command.command, {data, data + data_bytes}});
    drop(command);
    ++outstanding_;  // its entry of the queue stays in use
}

std::optional<SavedConnection> Connection::save() {
    const std::optional<target::SavedQueue> queue = queue_.save();
    if (tls_ || hung_up_ || !queue || !quiet()) return std::nullopt;
    std::vector<SavedCapsule> capsules;
    for (const spec::Command& request : queue_.event_requests()) capsules.push_back({request, {}});
    // An event request has no data, and its capsule is not kept.
    for (SavedCapsule& capsule : capsules) capsule.command.sgl = spec::Sgl::transport(0);
    capsules.insert(capsules.end(), set_aside_.begin(), set_aside_.end());
    if (std::exchange(watched_, false)) group_.reactor().remove(socket_.get());
    return SavedConnection{std::move(socket_), framing_, *queue, std::move(capsules)};
}

std::optional<StoppedConnection> Connection::stop(bool wants_saving) {
    std::optional<StoppedConnection> stopped;
    if (open() && queue_.controller()) {
        queue_.refresh();  // so that what the host has been told is up to date
        stopped = {queue_.origin().port, queue_.subsystem()->nqn(), queue_.controller()->id};
        if (wants_saving) stopped->controller = queue_.save_controller();
        if (wants_saving && (stopped->controller || !queue_.admin())) stopped->saved = save();
    }
    close({CloseCode::stopping, stopped && stopped->saved ? "it is kept for the next process" : ""});
    close_socket();
    return stopped;
}

}  // namespace nvmeofd::transport::tcp
