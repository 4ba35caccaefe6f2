#include "volumes/remote_server.hpp"

#include <sys/socket.h>

#include "core/address.hpp"
#include "https/certificates.hpp"
#include "volumes/views.hpp"

namespace nvmeofd::volumes {
namespace {

constexpr size_t most_incomplete = 256;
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

bool may_name_the_servers_files(const Refusal& refusal) {
    using enum Refusal::Kind;
    return refusal.kind() == failed || refusal.kind() == not_ours ||
           (refusal.kind() == invalid_config &&
            std::ranges::any_of(refusal.details(),
                                [](const std::string& line) { return line.find('/') != std::string::npos; }));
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

/// A connection that has not made a request as a listed client. The oldest gives way to a new one, so that
/// neither silent strangers nor a revoked client can lock a client out.
class RemoteServer::Incomplete {
public:
    Incomplete(RemoteServer& server, const FileDescriptor& connection)
        : server_(server), socket_(connection.get()) {
        const std::lock_guard lock(server_.mutex_);
        server_.incomplete_.push_back(socket_);
        if (server_.incomplete_.size() <= most_incomplete) return;
        shutdown(server_.incomplete_.front(), SHUT_RDWR);
        server_.incomplete_.pop_front();
    }
    Incomplete(const Incomplete&) = delete;
    Incomplete& operator=(const Incomplete&) = delete;
    ~Incomplete() {
        const std::lock_guard lock(server_.mutex_);
        server_.incomplete_.remove(socket_);
    }

private:
    RemoteServer& server_;
    const int socket_;
};

void RemoteServer::serve(const FileDescriptor& connection) {
    const std::optional<config::RemoteManagement> settings = parts_.pools.remote_management();
    if (!settings) return;
    const std::string peer = address_of(connection, getpeername);
    std::optional<Incomplete> incomplete(std::in_place, *this, connection);
    std::optional<https::TlsStream> stream;
    std::string name;
    try {
        stream.emplace(https::server_folder(settings->certificates)).set_deadline(handshake_timeout);
        name = stream->accept(connection);
    } catch (const Error& error) {
        return warn(fmt::format("a connection from {} was refused: {}", peer, error.what()));
    }
    const auto send = [&](const std::pair<unsigned, std::string>& response) {
        stream->set_deadline(response_timeout);
        https::write_response(*stream, response.first, response.second + '\n');
        stream->finish();
    };
    https::Request request;
    try {
        stream->set_deadline(request_timeout);
        request = https::read_request(*stream);
    } catch (const Error& error) {
        return send(
            refuse({Refusal::Kind::bad_request, fmt::format("the request is refused: {}", error.what())},
                   error.code() == EMSGSIZE ? 413 : 400));
    }
    const Caller caller{.local_address = address_of(connection, getsockname)};
    incomplete.reset();
    const auto response = respond(request, caller, name);
    if (response.first == 403) incomplete.emplace(*this, connection);  // it may never hang up
    send(response);
}

std::pair<unsigned, std::string> RemoteServer::respond(const https::Request& request, Caller caller,
                                                       const std::string& name) {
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
        if (!may_name_the_servers_files(refusal)) return refuse(refusal);
        warn(fmt::format("a request of client {} has failed: {}{}", quote(name), refusal.what(),
                         refusal.details().empty() ? "" : ": " + refusal.details().front()));
        return refuse({Refusal::Kind::failed, fmt::format("it has failed; {}", see_the_server)});
    }
}

void RemoteServer::warn(const std::string& message) {
    const std::lock_guard lock(mutex_);
    if (warnings_.allows(SystemClock().now())) log::warning("{}", message);
}

}  // namespace nvmeofd::volumes
