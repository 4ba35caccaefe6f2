#include "nvmf/host/tcp_connection.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace nvmeofd::host {
namespace {

namespace pdu = spec::tcp;

uint8_t digests_of(const TcpOptions& options) {
    return (options.header_digest ? pdu::header_digest : 0) | (options.data_digest ? pdu::data_digest : 0);
}

}  // namespace

TcpConnection::TcpConnection(Host& host, Events& events, const QueueOptions& options)
    : host_(host),
      events_(events),
      options_(options),
      socket_(
          net::Socket::connect(options.route.target, options.route.source, options.route.type_of_service)),
      framing_{digests_of(options.route.tcp)},
      reader_(framing_.digests),
      transfers_(options.depth) {
    const TcpOptions& tcp = options.route.tcp;
    if (tcp.tls)
        tls_.emplace(
            auth::derive_psk(tcp.tls->key, options.tls_names, tcp.identity_version, tcp.tls->derivation));
    host_.reactor().add(socket_.get(), *this);
}

TcpConnection::~TcpConnection() {
    host_.reactor().remove(socket_.get());
}

void TcpConnection::ready(net::Readiness readiness) {
    hung_up_ |= readiness.hung_up();
    readable_ |= readiness.readable() || hung_up_;
    writable_ |= readiness.writable();
}

bool TcpConnection::reap() {
    if (state_ == State::connecting && (writable_ || hung_up_)) {
        connected();
        return true;
    }
    if (!readable_) return false;
    receive();
    return true;
}

void TcpConnection::connected() {
    if (hung_up_) throw Error(describe_end(socket_.take_error()));
    if (!tls_) return initialize();
    state_ = State::securing;
    decrypt({});
}

void TcpConnection::initialize() {
    state_ = State::initializing;
    const pdu::Initialization request{
        .header = pdu::Initialization::header_for(pdu::PduType::connection_request),
        .digests = framing_.digests};
    const Bytes bytes = std::as_bytes(std::span(&request, 1));
    output_.assign(bytes.begin(), bytes.end());
}

std::string TcpConnection::describe_end(int error) const {
    const std::string target = options_.route.target.to_string();
    if (error == ECONNREFUSED)
        return fmt::format("nothing listens on TCP at {}; check the port, and that the target is running",
                           target);
    if (error && error != ECONNRESET && error != EPIPE)
        return fmt::format("the TCP connection to {} failed: {}", target, errno_text(error));
    if (state_ == State::established) return "the target disconnected";
    return fmt::format("{} closed the connection at once; its log says why, and it may {} TLS", target,
                       tls_ ? "not offer" : "require");
}

// Input

void TcpConnection::receive() {
    const std::span<std::byte> staging = host_.staging();
    const std::span<std::byte> data = tls_ ? std::span<std::byte>() : reader_.wanted_data();
    std::array pieces{iovec{data.data(), data.size()}, iovec{staging.data(), staging.size()}};
    net::Transfer transfer{socket_.get(), {.msg_iov = pieces.data(), .msg_iovlen = pieces.size()}};
    host_.reactor().receive({&transfer, 1});
    const auto count = static_cast<size_t>(std::max<ssize_t>(transfer.result, 0));
    // After a hang-up it reads on to the end, as the target's last answers often explain it.
    readable_ = hung_up_ || count == data.size() + staging.size();
    if (net::would_block(transfer.result)) return;
    if (count == 0) throw Error(describe_end(static_cast<int>(-transfer.result)));
    const size_t placed = std::min(count, data.size());
    tls_ ? decrypt(staging.first(count)) : take(placed, staging.first(count - placed));
}

void TcpConnection::decrypt(Bytes records) {
    if (state_ == State::securing) {
        try {
            if (!tls_->shake_hands(records)) return;
        } catch (const Error& error) {
            throw Error(fmt::format("{}; check that the target has this key for this host", error.what()));
        }
        initialize();
    }
    std::array<std::byte, auth::TlsSession::record_bytes> plain;
    while (const size_t count = tls_->decrypt(records, plain)) take(0, std::span(plain).first(count));
}

void TcpConnection::take(size_t placed, Bytes plain) {
    if (state_ == State::initializing) plain = take_initialization(plain);
    if (state_ == State::established) reader_.read(placed, plain, *this);
}

/// Returns what follows the ICResp.
TcpConnection::Bytes TcpConnection::take_initialization(Bytes plain) {
    const size_t count = std::min(plain.size(), sizeof(pdu::Initialization) - response_.size());
    response_.insert(response_.end(), plain.begin(), plain.begin() + count);
    if (response_.size() < sizeof(pdu::Termination)) return {};
    const auto header = pdu::load<pdu::Header>(response_.data());
    if (header.type == pdu::PduType::controller_termination)
        terminated(pdu::load<pdu::Termination>(response_.data()));
    if (header.type != pdu::PduType::connection_response || header.bytes != sizeof(pdu::Initialization))
        throw Error("the target's answer is not that of NVMe/TCP; check the port");
    if (response_.size() < sizeof(pdu::Initialization)) return {};

    const auto response = pdu::load<pdu::Initialization>(response_.data());
    if (response.version != 0 || response.alignment > pdu::Initialization::largest_alignment ||
        response.limit < page_bytes || response.limit % 4)
        throw Error("the target's ICResp has an unknown version, or an invalid alignment or limit");
    if ((response.digests & pdu::both_digests) != framing_.digests)
        throw Error("the target does not agree to the digests that were asked for");
    framing_.alignment = response.alignment;
    most_data_bytes_ = response.limit;
    state_ = State::established;
    events_.established();
    return plain.subspan(count);
}

TcpConnection::Transfer& TcpConnection::transfer_of(uint16_t command_id) {
    const size_t slot = command_id & slot_mask;
    if (slot < transfers_.size() && transfers_[slot].outstanding && transfers_[slot].id == command_id)
        return transfers_[slot];
    throw Error(fmt::format("the target answered command {:#06x}, which is not outstanding", command_id));
}

bool TcpConnection::begin(const std::byte* header, uint32_t data_bytes, std::byte*& destination) {
    const auto data = pdu::load<pdu::DataPdu>(header);
    if (data.header.type != pdu::PduType::controller_data) {
        if (data_bytes) throw Error("the target sent data within a response or an R2T");
        data.header.type == pdu::PduType::response ? answer(pdu::load<pdu::ResponsePdu>(header).completion)
                                                   : send_requested_data(data);
        return true;
    }
    Transfer& transfer = transfer_of(data.command_id);
    if (transfer.sends || data_bytes == 0 || data.length != data_bytes || data.offset != transfer.done ||
        data_bytes > transfer.data.size() - transfer.done)
        throw Error("the target sent data that its command has no room for");
    destination = &transfer.data[data.offset];
    transfer.done += data_bytes;
    arriving_ = data;
    return true;
}

bool TcpConnection::end(bool intact) {
    if (!intact) throw Error("the target sent data with a wrong digest");
    const std::optional<pdu::DataPdu> data = std::exchange(arriving_, std::nullopt);
    if (data && (data->header.flags & pdu::implies_success)) answer({.command_id = data->command_id});
    return true;
}

void TcpConnection::answer(const spec::Completion& completion) {
    Transfer& transfer = transfer_of(completion.command_id);
    if (completion.status() == 0 && !transfer.sends && transfer.done != transfer.data.size())
        throw Error("the target reported success for a command without sending all its data");
    transfer.outstanding = false;
    events_.sent(completion.command_id & slot_mask);
    events_.answered(completion);
}

void TcpConnection::violated(const pdu::Violation& violation, Bytes) {
    throw Error(fmt::format("the target sent {}", violation.what));
}

void TcpConnection::terminated(const pdu::Termination& termination) {
    throw Error("the target ended the connection for " + describe(termination));
}

// Output

template <class Pdu>
void TcpConnection::write(const Pdu& header, Bytes data) {
    std::array<std::byte, pdu::Framing::most_header_bytes> framed;
    const auto append = [this](Bytes bytes) { output_.insert(output_.end(), bytes.begin(), bytes.end()); };
    append({framed.data(), framing_.write_header(framed.data(), header, data.size())});
    if (data.empty()) return;
    append(data);
    append({framed.data(), framing_.write_trailer(framed.data(), data)});
}

void TcpConnection::add(Request& request) {
    spec::Command& command = request.command;
    const std::span<std::byte> buffer = request.buffer.bytes();
    Transfer& transfer = transfers_[command.id & slot_mask];
    transfer = {.id = command.id, .sends = command.sends_data(), .outstanding = true};
    Bytes in_capsule;
    if (request.placement == Placement::whole_capsule) {
        if (buffer.size() < sizeof command) throw Error("a capsule is too short for its command");
        command = pdu::load<spec::Command>(buffer.data());
        in_capsule = buffer.subspan(sizeof command);
    } else if (request.placement == Placement::in_capsule) {
        command.sgl = spec::Sgl::in_capsule(0, buffer.size());
        in_capsule = buffer;
    } else {
        command.sgl = spec::Sgl::transport(buffer.size());
        transfer.data = buffer;
    }
    write(pdu::CommandPdu{{pdu::PduType::command}, command}, in_capsule);
}

void TcpConnection::send_requested_data(const pdu::DataPdu& request) {
    Transfer& transfer = transfer_of(request.command_id);
    if (!transfer.sends || request.length == 0 || request.offset != transfer.done ||
        request.length > transfer.data.size() - transfer.done)
        throw Error("the target asked for data that its command does not have");
    for (const uint32_t end = request.offset + request.length; transfer.done < end;) {
        const uint32_t length = std::min(end - transfer.done, most_data_bytes_);
        const uint8_t flags = transfer.done + length == end ? pdu::last_pdu : 0;
        write(
            pdu::DataPdu{
                {pdu::PduType::host_data, flags}, request.command_id, request.tag, transfer.done, length},
            transfer.data.subspan(transfer.done, length));
        transfer.done += length;
    }
}

bool TcpConnection::flush() {
    if (tls_ && !output_.empty()) {
        tls_->encrypt(output_);
        output_.clear();
    }
    const Bytes waiting = tls_ ? tls_->output() : Bytes(output_).subspan(output_sent_);
    if (waiting.empty() || !writable_) return false;
    const ssize_t result = socket_.send(waiting);
    writable_ = result == std::ssize(waiting);
    // A failure shows when the socket is read, after whatever the target has sent before it.
    if (result < 0) return false;
    if (tls_) {
        tls_->sent(result);
    } else if ((output_sent_ += result) > output_.size() / 2) {
        output_.erase(output_.begin(), output_.begin() + std::exchange(output_sent_, 0));
    }
    return true;
}

}  // namespace nvmeofd::host
