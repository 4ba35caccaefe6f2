#include "daemon/sockets/control_socket.hpp"

#include <sys/stat.h>

#include "daemon/sockets/limited_acceptor.hpp"

#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/write.hpp>

#include "core/text.hpp"
#include "rpc/framing.hpp"
#include "rpc/unix_socket.hpp"

namespace nvmeofd::sockets {
namespace {

using Local = asio::local::stream_protocol;

constexpr size_t max_control_clients = 256;
constexpr std::chrono::minutes client_timeout(5);

void remove_if_stale(EventLoop& loop, const std::filesystem::path& path) {
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0) return;
    if (!S_ISSOCK(status.st_mode)) throw Error("it exists, and is not a socket");

    // Not by Asio, whose connect would wait for room in a live daemon's backlog.
    Local::socket probe(loop.context(), Local());
    probe.native_non_blocking(true);
    const Local::endpoint endpoint(path.native());
    if (connect(probe.native_handle(), endpoint.data(), endpoint.size()) == 0 || errno == EAGAIN) {
        throw Error("another daemon answers there");
    }
    if (errno != ECONNREFUSED || unlink(path.c_str()) != 0) throw Error(errno_text(errno));
}

class ControlConnection : public std::enable_shared_from_this<ControlConnection> {
public:
    ControlConnection(Session<Local> session, ControlSocket::Handler handler)
        : session_(std::move(session)), handler_(std::move(handler)) {}

    void start() {
        if (rpc::is_trusted_peer(session_.socket().native_handle())) return read();
        refuse(control::Refusal::Kind::failed, "only root may control the daemon");
    }

private:
    void read() {
        session_.set_deadline(client_timeout);
        asio::async_read_until(
            session_.socket(), asio::dynamic_buffer(input_, protocol::max_request_bytes), '\n',
            [self = shared_from_this()](error_code error, size_t length) { self->received(error, length); });
    }

    void received(error_code error, size_t length) {
        session_.lift_deadline();
        if (error == asio::error::not_found) {
            return refuse(control::Refusal::Kind::bad_request,
                          "the request is longer than " + format_bytes(protocol::max_request_bytes));
        }
        if (error == asio::error::eof && !input_.empty()) {
            length = input_.size();  // the last request needs no newline
        } else if (error) {
            return;
        }
        const std::string request = input_.substr(0, length);
        input_.erase(0, length);
        // Asio does not report the end of the input twice: a further read would wait for ever.
        handler_(request, [self = shared_from_this(), go_on = !error](std::string reply) {
            self->write(std::move(reply), go_on);
        });
    }

    void refuse(control::Refusal::Kind kind, const std::string& message) {
        write(rpc::error_reply({kind, message}), false);
    }

    void write(std::string reply, bool go_on) {
        output_ = std::move(reply) + '\n';
        session_.set_deadline(client_timeout);
        asio::async_write(session_.socket(), asio::buffer(output_),
                          [self = shared_from_this(), go_on](error_code error, size_t) {
                              self->output_ = std::string();
                              if (!error && go_on) self->read();
                          });
    }

    Session<Local> session_;
    const ControlSocket::Handler handler_;
    std::string input_;
    std::string output_;
};

Local::acceptor listen_at(EventLoop& loop, const std::filesystem::path& path) {
    std::error_code left_to_bind;
    std::filesystem::create_directories(path.parent_path(), left_to_bind);
    remove_if_stale(loop, path);
    Local::acceptor acceptor(loop.context(), Local());
    acceptor.bind(Local::endpoint(path.native()));
    // Nobody can connect before listen(), so the mode that bind() gave it does no harm.
    if (chmod(path.c_str(), 0600) != 0) throw Error(errno_text(errno));
    acceptor.listen();
    return acceptor;
}

}  // namespace

struct ControlSocket::Listener : LimitedAcceptor<Local> {
    using LimitedAcceptor::LimitedAcceptor;
};

ControlSocket::ControlSocket(EventLoop& loop, std::filesystem::path path, Handler handler)
    : path_(std::move(path)) {
    const auto on_accept = [handler = std::move(handler)](Session<Local> session) {
        std::make_shared<ControlConnection>(std::move(session), handler)->start();
    };
    try {
        listener_ = std::make_shared<Listener>(loop, listen_at(loop, path_), max_control_clients, on_accept);
    } catch (const std::exception& error) {
        throw Error(fmt::format("cannot make the control socket {}: {}; choose another with --socket",
                                printable(path_.native()), error.what()));
    }
}

ControlSocket::~ControlSocket() {
    unlink(path_.c_str());
    listener_->close();
}

void ControlSocket::open() {
    listener_->accept();
}

}  // namespace nvmeofd::sockets
