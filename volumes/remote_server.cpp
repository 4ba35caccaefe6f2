#include "volumes/remote_server.hpp"

#include <sys/socket.h>

#include "core/address.hpp"
#include "https/certificates.hpp"
#include "volumes/views.hpp"

namespace nvmeofd::volumes {
namespace {

constexpr size_t most_unauthenticated = 256;
constexpr std::chrono::seconds handshake_timeout(10);
constexpr std::chrono::seconds request_timeout(10);
constexpr std::chrono::seconds response_timeout(30);

FileDescriptor listen_remotely(const Endpoint& endpoint) {
    const Address address = Address::parse(endpoint.address_and_port());
    const int on = 1;
    FileDescriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!socket || setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
        (address.is_ipv6() && setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on)) ||
        bind(socket.get(), address.get(), address.size()) || listen(socket.get(), SOMAXCONN))
        throw_errno("cannot listen on " + endpoint.text());
    return socket;
}

/// `ask` is getsockname or getpeername.
template <class Ask>
std::string address_of(const FileDescriptor& connection, Ask ask) {
    sockaddr_storage address{};
    socklen_t size = sizeof address;
    if (ask(connection.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0)
        throw_errno("it has hung up");
    return Address(reinterpret_cast<const sockaddr&>(address)).ip();
}

/// "/v1/volume/create" is "volume_create". Empty for anything else.
std::string command_at(std::string target) {
    if (!target.starts_with("/v1/") || target.find('_') != std::string::npos) return {};
    target.erase(0, 4);
    std::ranges::replace(target, '/', '_');
    return is_command(target) ? target : "";
}

unsigned status_of(Refusal::Kind kind) {
    using enum Refusal::Kind;
    switch (kind) {
    case bad_request:
    case invalid_config: return 400;
    case forbidden: return 403;
    case not_found: return 404;
    case exists:
    case in_use:
    case not_ours:
    case busy: return 409;
    case out_of_range:
    case unsupported: return 422;
    case in_flight:
    case unreachable: return 503;
    case pool_full: return 507;
    case failed: break;
    }
    return 500;
}

std::pair<unsigned, std::string> refuse(const Refusal& refusal, unsigned status = 0) {
    return {status ? status : status_of(refusal.kind()), rpc::error_reply(refusal)};
}

}  // namespace

std::optional<std::string> RemoteServer::update() {
    const std::optional<config::RemoteManagement> settings = parts_.pools.remote_management();
    if (!settings || settings->endpoint != endpoint_) acceptor_.reset();
    if (!settings || acceptor_) return std::nullopt;
    const std::filesystem::path folder = https::server_folder(settings->certificates);
    try {
        if (!std::filesystem::exists(folder))
            throw Error(printable(folder.native()) + " is missing; run `nvmeofctl certificates`");
        const https::TlsStream trial(folder);
        acceptor_.emplace(listen_remotely(settings->endpoint),
                          [this](const FileDescriptor& connection) { serve(connection); });
    } catch (const std::exception& error) {
        return fmt::format("remote management is off: {}", error.what());
    }
    endpoint_ = settings->endpoint;
    log::info("remote management is at https://{}", endpoint_->text());
    return std::nullopt;
}

void RemoteServer::serve(const FileDescriptor& connection) {
    const std::optional<config::RemoteManagement> settings = parts_.pools.remote_management();
    if (!settings) return;
    const std::string peer = address_of(connection, getpeername);
    std::optional<https::TlsStream> stream;
    std::string name;
    try {
        name = authenticate(stream.emplace(https::server_folder(settings->certificates)), connection);
    } catch (const Error& error) {
        return warn(fmt::format("a connection from {} was refused: {}", peer, error.what()));
    }
    auto [status, body] = respond(*stream, {.local_address = address_of(connection, getsockname)}, name);
    stream->set_deadline(response_timeout);
    https::write_response(*stream, status, std::move(body) + '\n');
    stream->finish();
}

/// The oldest handshake gives way to a new one, so that silent strangers cannot lock a client out.
std::string RemoteServer::authenticate(https::TlsStream& stream, const FileDescriptor& connection) {
    const auto unlist = [this](const int* socket) {
        const std::lock_guard lock(mutex_);
        unauthenticated_.remove(*socket);
    };
    const int socket = connection.get();
    const std::unique_ptr<const int, decltype(unlist)> listed(&socket, unlist);
    {
        const std::lock_guard lock(mutex_);
        unauthenticated_.push_back(socket);
        if (unauthenticated_.size() > most_unauthenticated) {
            shutdown(unauthenticated_.front(), SHUT_RDWR);
            unauthenticated_.pop_front();
        }
    }
    stream.set_deadline(handshake_timeout);
    return stream.accept(connection);
}

std::pair<unsigned, std::string> RemoteServer::respond(https::TlsStream& stream, Caller caller,
                                                       const std::string& name) {
    https::Request request;
    try {
        stream.set_deadline(request_timeout);
        request = https::read_request(stream);
    } catch (const Error& error) {
        return refuse({Refusal::Kind::bad_request, fmt::format("the request is refused: {}", error.what())},
                      error.code() == EMSGSIZE ? 413 : 400);
    }
    try {
        parts_.pools.refresh();
        const auto clients = parts_.pools.remote_management().value_or(config::RemoteManagement{}).clients;
        const config::RemoteClient* const client =
            config::find_by(clients, &config::RemoteClient::name, name);
        if (!client) {
            warn(fmt::format(R"(client {} was refused, as it is not among the "clients")", quote(name)));
            return refuse({Refusal::Kind::forbidden,
                           fmt::format("the server's configuration has no client {}", quote(name))});
        }
        caller.client = *client;

        const std::string command = command_at(request.target);
        if (command.empty())
            return refuse({Refusal::Kind::bad_request, "there is no such operation; see openapi.json"}, 404);
        if (request.method != "POST")
            return refuse({Refusal::Kind::bad_request, "every operation is a POST"}, 405);
        // A web page can make a browser post a form with its certificate, but not JSON.
        if (!request.content_type.empty() || !request.body.empty()) {
            if (request.content_type != "application/json")
                return refuse({Refusal::Kind::bad_request, "the Content-Type has to be application/json"},
                              415);
        }
        rpc::Arguments arguments = rpc::Arguments::parse(request.body.empty() ? "{}" : request.body);
        return {200, rpc::result_reply(run_command(parts_, caller, command, arguments))};
    } catch (const std::exception& error) {
        const Refusal refusal = Refusal::from(error);
        if (refusal.kind() != Refusal::Kind::failed && refusal.kind() != Refusal::Kind::not_ours)
            return refuse(refusal);
        warn(fmt::format("a request of client {} has failed: {}", quote(name), refusal.what()));
        return refuse({Refusal::Kind::failed, fmt::format("it has failed; {}", see_the_server)});
    }
}

void RemoteServer::warn(const std::string& message) {
    const std::lock_guard lock(mutex_);
    if (warnings_.allows(SystemClock().now())) log::warning("{}", message);
}

}  // namespace nvmeofd::volumes
