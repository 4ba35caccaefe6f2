#include "nvmf/transport/tcp/handshake.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>

#include "core/text.hpp"
#include "nvmf/transport/tcp/command.hpp"

namespace nvmeofd::transport::tcp {
namespace {

/// Linux gives TLS and ICResp 10 s each. It then initializes all its I/O connections before it sends Connect.
constexpr std::chrono::seconds time_to_initialize{20};
constexpr std::chrono::seconds time_to_send_connect{60};

/// OpenSSL allocates whatever a ClientHello announces. One with a PSK and a large key share takes 2 KiB.
constexpr size_t largest_client_hello = 8 * KiB;
constexpr size_t most_bytes_before_connect = 32 * KiB;

/// A TLS record's header, and that of the handshake message in it.
constexpr size_t record_header_bytes = 5;
constexpr size_t hello_header_bytes = record_header_bytes + 4;

std::optional<pdu::Violation> check_request_header(const pdu::Header& header) {
    const pdu::Header expected = pdu::Initialization::header_for(pdu::PduType::connection_request);
    if (header.type != expected.type) return pdu::Violation{pdu::FatalError::sequence, 0, "no ICReq"};
    if (header.header_bytes != expected.header_bytes)
        return pdu::bad_field(offsetof(pdu::Header, header_bytes), "an ICReq with a wrong header length");
    if (header.bytes != expected.bytes)
        return pdu::bad_field(offsetof(pdu::Header, bytes), "an ICReq of a wrong length");
    return std::nullopt;
}

std::optional<pdu::Violation> check_request(const pdu::Initialization& request) {
    if (request.version != 0) {
        return pdu::Violation{pdu::FatalError::unsupported_parameter, offsetof(pdu::Initialization, version),
                              "an ICReq of an unknown version"};
    }
    if (request.alignment > pdu::Initialization::largest_alignment)
        return pdu::bad_field(offsetof(pdu::Initialization, alignment),
                              "an ICReq with too large an alignment");
    return std::nullopt;
}

/// All that a handshake sends fits into a new socket's buffer.
void send_whole(const net::Socket& socket, std::span<const std::byte> bytes) {
    const ssize_t result = bytes.empty() ? 0 : socket.send(bytes);
    if (result != std::ssize(bytes))
        throw Error("cannot send", result < 0 ? static_cast<int>(-result) : ENOBUFS);
}

/// Any other first command goes to the admin poller as on an admin queue, which refuses it.
void choose_queue(target::QueueOrigin& origin, std::span<const std::byte> input) {
    origin.entries = spec::admin_queue_entries;
    if (input.size() < sizeof(pdu::CommandPdu)) return;
    const spec::Command command = pdu::load<pdu::CommandPdu>(input.data()).command;
    if (!command.is_fabrics() || command.fabrics_type() != nvme_fabrics_type_connect) return;
    const auto connect = std::bit_cast<spec::ConnectCommand>(command);
    origin.queue_id = connect.queue_id;
    origin.entries = std::clamp<uint32_t>(connect.last_entry + 1U, 2, target::limits::queue_entries);
}

}  // namespace

Handshake::Handshake(Poller& poller, target::Target& target, net::Socket socket, Tls tls, Events events)
    : target_(target),
      tls_mode_(tls),
      events_(std::move(events)),
      setup_{.socket = std::move(socket)},
      watch_(std::in_place, poller, setup_.socket.get(), [this] { read(); }),
      deadline_(poller, [this] { expire(); }) {
    deadline_.start(time_to_initialize);
}

void Handshake::read() {
    std::array<std::byte, 2 * KiB> buffer;
    const ssize_t result = setup_.socket.receive(buffer);
    if (net::would_block(result)) return;
    if (result <= 0) return fail(reason_for(static_cast<int>(-result)), false);
    const std::span bytes(buffer.data(), result);
    received_ += bytes.size();
    std::vector<std::byte>& input = setup_.input;
    try {
        if (received_ > most_bytes_before_connect)
            throw Error("the host sent too much before its first command");
        if (!setup_.tls) input.insert(input.end(), bytes.begin(), bytes.end());
        if (!(identified_protocol_ ? !setup_.tls || decrypt(bytes) : take_first_bytes())) return;
        if (!initialized_ && !initialize()) return;
    } catch (const Error& error) {
        if (error.code()) return fail(reason_for(error.code()), false);
        if (setup_.tls) setup_.socket.send(setup_.tls->output());  // an alert
        return fail({target::CloseCode::protocol_error, error.what()}, true);
    }
    // A poller judges the PDU, so a header that is no command's goes there at once.
    if (input.size() < sizeof(pdu::Header)) return;
    const auto header = pdu::load<pdu::Header>(input.data());
    const bool is_command =
        header.type == pdu::PduType::command && header.header_bytes == sizeof(pdu::CommandPdu);
    if (!is_command || input.size() >= sizeof(pdu::CommandPdu)) finish();
}

bool Handshake::take_first_bytes() {
    if (setup_.input.front() != auth::TlsSession::first_byte) {
        if (tls_mode_ == Tls::required)
            throw Error("this listener requires TLS; add --tls to \"nvme connect\"");
        return identified_protocol_ = true;
    }
    if (tls_mode_ == Tls::off) throw Error(R"(the host started TLS, but the listener has no "tls" setting)");
    if (setup_.input.size() < hello_header_bytes) return false;
    const auto* const start = reinterpret_cast<const unsigned char*>(setup_.input.data());
    if (boost::endian::load_big_u16(start + 3) < hello_header_bytes - record_header_bytes ||
        boost::endian::load_big_u24(start + record_header_bytes + 1) > largest_client_hello)
        throw Error("the host's ClientHello is too large, or split within its header");
    identified_protocol_ = true;
    setup_.tls =
        std::make_unique<auth::TlsSession>([this](std::string_view identity) { return find_key(identity); });
    return decrypt(std::exchange(setup_.input, {}));
}

bool Handshake::decrypt(std::span<const std::byte> records) {
    bool secured = false;
    try {
        secured = setup_.tls->shake_hands(records);
    } catch (const Error& error) {
        ++target_.refusals().authentication_failed;
        const std::optional<target::TlsProof>& claim = setup_.origin.tls;
        throw Error(fmt::format("the TLS handshake{} failed: {}",
                                claim ? " of " + quote(claim->names.host) : "", error.what()));
    }
    flush_tls();
    if (!secured) return false;
    std::array<std::byte, 2 * KiB> plain;
    while (const size_t count = setup_.tls->decrypt(records, plain))
        setup_.input.insert(setup_.input.end(), plain.begin(), plain.begin() + count);
    return true;
}

/// The identity itself is never shown: version 1 ends in a digest of the key.
auth::Psk Handshake::find_key(std::string_view identity) {
    const std::vector<auth::TlsNames> readings = auth::names_in_identity(identity);
    if (readings.empty()) throw Error("its PSK identity is not one of NVMe/TCP");
    bool has_key = false;
    for (const auth::TlsNames& names : readings) {
        for (const auth::TlsCredentials& credentials : target_.tls_credentials(names.host, names.subsystem)) {
            has_key = true;
            std::optional<auth::Psk> psk = auth::psk_for_identity(identity, names, credentials);
            if (!psk) continue;
            setup_.origin.tls = {names, credentials.key};
            return std::move(*psk);
        }
    }
    throw Error(fmt::format(R"(host {} has {} "tls_key" for {})", quote(readings.front().host),
                            has_key ? "another" : "no", quote(readings.front().subsystem)));
}

bool Handshake::initialize() {
    std::vector<std::byte>& input = setup_.input;
    if (input.size() < sizeof(pdu::Header)) return false;
    std::optional<pdu::Violation> wrong = check_request_header(pdu::load<pdu::Header>(input.data()));
    if (!wrong && input.size() < sizeof(pdu::Initialization)) return false;
    if (!wrong) wrong = check_request(pdu::load<pdu::Initialization>(input.data()));
    if (wrong) {
        terminate(*wrong);
        return false;
    }
    const auto request = pdu::load<pdu::Initialization>(input.data());
    input.erase(input.begin(), input.begin() + sizeof request);
    setup_.framing = {static_cast<uint8_t>(request.digests & pdu::both_digests), request.alignment};
    // Linux fails unless the digests are those that it asked for, and the alignment is 0.
    const pdu::Initialization response{
        .header = pdu::Initialization::header_for(pdu::PduType::connection_response),
        .digests = setup_.framing.digests,
        .limit = target::limits::transfer_bytes};
    send(std::as_bytes(std::span(&response, 1)));
    deadline_.start(time_to_send_connect);
    return initialized_ = true;
}

void Handshake::send(std::span<const std::byte> plain) {
    if (!setup_.tls) return send_whole(setup_.socket, plain);
    setup_.tls->encrypt(plain);
    flush_tls();
}

void Handshake::flush_tls() {
    send_whole(setup_.socket, setup_.tls->output());
    setup_.tls->sent(setup_.tls->output().size());
}

void Handshake::finish() {
    watch_.reset();
    choose_queue(setup_.origin, setup_.input);
    std::function(events_.done)(std::move(setup_));
}

void Handshake::terminate(const pdu::Violation& violation) {
    std::array<std::byte, pdu::Framing::most_header_bytes> request;
    send(std::span(request).first(pdu::write_termination(request.data(), pdu::PduType::controller_termination,
                                                         violation, setup_.input)));
    fail({target::CloseCode::protocol_error, fmt::format("the host sent {}", violation.what)}, true);
}

void Handshake::fail(const target::CloseReason& reason, bool lingers) {
    failed_ = true;
    watch_.reset();
    events_.closing(reason);
    setup_.socket.stop_sending();
    deadline_.start(lingers ? Duration(time_to_read_termination) : Duration::zero());
}

void Handshake::expire() {
    if (!failed_) {
        events_.closing({target::CloseCode::connect_timeout,
                         initialized_ ? "no Connect command came in time" : "no ICReq came in time"});
    }
    std::function(events_.forgotten)();
}

}  // namespace nvmeofd::transport::tcp
