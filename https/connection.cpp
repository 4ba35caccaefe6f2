#include "https/connection.hpp"

#include <fmt/format.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <utility>  // Asio 1.74 uses it without including it

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "config/node.hpp"
#include "config/volume_name.hpp"
#include "core/address.hpp"
#include "core/error.hpp"

namespace nvmeofd::https {
namespace {

namespace http = boost::beast::http;

constexpr size_t max_response_bytes = 64 * MiB;

/// The kernel gives up after 20 s on a server that does not answer, also while we wait for a long operation.
FileDescriptor connect_to(const Address& address) {
    FileDescriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    const auto set = [&](int level, int option, int value) {
        return setsockopt(socket.get(), level, option, &value, sizeof value) == 0;
    };
    if (!socket || !set(IPPROTO_TCP, TCP_NODELAY, 1) || !set(SOL_SOCKET, SO_KEEPALIVE, 1) ||
        !set(IPPROTO_TCP, TCP_KEEPIDLE, 5) || !set(IPPROTO_TCP, TCP_KEEPINTVL, 5) ||
        !set(IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000) ||
        connect(socket.get(), address.get(), address.size()) != 0)
        throw_errno("cannot connect");
    return socket;
}

template <bool is_request>
http::message<is_request, http::string_body> read_message(TlsStream& stream, size_t body_limit) {
    http::parser<is_request, http::string_body> parser;
    parser.header_limit(max_header_bytes);
    parser.body_limit(body_limit);
    std::string input;
    std::array<char, 16 * KiB> chunk{};
    while (!parser.is_done()) {
        boost::system::error_code error = http::error::need_more;
        if (!input.empty()) input.erase(0, parser.put(boost::asio::buffer(input), error));
        // The parser does not limit a chunk's extensions or the trailer.
        if (error == http::error::header_limit || error == http::error::body_limit ||
            (error == http::error::need_more && input.size() > max_header_bytes))
            throw Error(
                fmt::format("its header is over {} bytes, or its body over {}", max_header_bytes, body_limit),
                EMSGSIZE);
        if (!error) continue;
        if (error != http::error::need_more) throw Error("it is not HTTP: " + error.message(), EBADMSG);
        const size_t count = stream.read_some(chunk);
        if (!count) throw Error("the connection has ended early", ECONNRESET);
        input.append(chunk.data(), count);
    }
    return parser.release();
}

void write_message(TlsStream& stream, std::string_view head, std::string json) {
    json.insert(
        0,
        fmt::format("{}\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    head, json.size()));
    stream.write(json);
}

}  // namespace

Request read_request(TlsStream& stream) {
    auto message = read_message<true>(stream, max_body_bytes);
    const auto full_type = message[http::field::content_type];
    std::string type(full_type.substr(0, full_type.find_first_of("; ")));
    for (char& letter : type) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return {std::string(message.method_string()), std::string(message.target()), std::move(type),
            std::move(message.body())};
}

void write_response(TlsStream& stream, unsigned status, std::string json) {
    const std::string reason(http::obsolete_reason(http::int_to_status(status)));
    write_message(stream,
                  fmt::format("HTTP/1.1 {} {}{}", status, reason, status == 405 ? "\r\nAllow: POST" : ""),
                  std::move(json));
}

Server Server::parse(std::string_view url, uint16_t default_port) {
    constexpr std::string_view scheme = "https://";
    if (url.starts_with(scheme)) url.remove_prefix(scheme.size());
    if (url.ends_with('/')) url.remove_suffix(1);
    const size_t colon = url.ends_with(']') ? std::string_view::npos : url.rfind(':');
    std::string_view host = url.substr(0, colon);
    const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
    if (is_bracketed) host = host.substr(1, host.size() - 2);
    const uint64_t port = colon == std::string_view::npos
                              ? default_port
                              : config::whole_number(url.substr(colon + 1)).value_or(0);
    const bool is_host =
        is_bracketed ? Address::from_ip(std::string(host)).has_value() : config::is_plain_name(host, 253);
    if (!is_host || port == 0 || port > UINT16_MAX) throw Error("expected https://HOST or https://HOST:PORT");
    return {std::string(host), static_cast<uint16_t>(port)};
}

std::string Server::authority() const {
    return Endpoint{host, port}.address_and_port();
}

std::string post(const Server& server, const std::filesystem::path& certificates, const std::string& target,
                 std::string json, Duration timeout) {
    const FileDescriptor socket = connect_to(Address::look_up(server.authority()));
    TlsStream stream(certificates);
    stream.set_deadline(timeout);
    stream.connect(socket, server.host);
    write_message(stream, fmt::format("POST {} HTTP/1.1\r\nHost: {}", target, server.authority()),
                  std::move(json));
    return std::move(read_message<false>(stream, max_response_bytes).body());
}

}  // namespace nvmeofd::https
