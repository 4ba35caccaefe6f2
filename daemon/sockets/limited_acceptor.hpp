#pragma once

#include <utility>  // Asio 1.74 uses it without including it

#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/basic_stream_socket.hpp>
#include <boost/asio/steady_timer.hpp>

#include "daemon/sockets/event_loop.hpp"

namespace nvmeofd::sockets {

/// An accepted connection. It takes up room in its doorway for as long as it exists.
template <class Protocol>
class Visitor {
public:
    using Socket = typename Protocol::socket;

    Visitor(Socket socket, std::shared_ptr<void> ticket)
        : ticket_(std::move(ticket)),
          socket_(std::make_shared<Socket>(std::move(socket))),
          timer_(socket_->get_executor()) {}

    Socket& socket() { return *socket_; }

    /// Closes the socket after `time`, unless this or lift_deadline() is called before then.
    void set_deadline(Duration time) {
        timer_.expires_after(time);
        timer_.async_wait([weak = std::weak_ptr(socket_)](boost::system::error_code error) {
            if (const auto socket = weak.lock(); socket && !error) socket->close(error);
        });
    }
    void lift_deadline() { timer_.cancel(); }

private:
    std::shared_ptr<void> ticket_;
    std::shared_ptr<Socket> socket_;
    boost::asio::steady_timer timer_;
};

/// Accepts connections while fewer than `capacity` are open. The rest wait in the kernel's backlog.
template <class Protocol>
class Doorway : public std::enable_shared_from_this<Doorway<Protocol>> {
public:
    using Acceptor = typename Protocol::acceptor;
    using Socket = typename Protocol::socket;
    using Welcome = std::function<void(Visitor<Protocol>)>;

    Doorway(EventLoop& loop, Acceptor acceptor, size_t capacity, Welcome welcome)
        : loop_(loop), acceptor_(std::move(acceptor)), room_(capacity), welcome_(std::move(welcome)) {}

    void accept() {
        if (!room_ || !acceptor_.is_open() || std::exchange(accepting_, true)) return;
        acceptor_.async_accept(
            [self = this->shared_from_this()](boost::system::error_code error, Socket socket) {
                self->accepting_ = false;
                // Out of descriptors, most likely; trying again at once would spin.
                if (error)
                    return self->loop_.after(std::chrono::milliseconds(100), [self] { self->accept(); });
                self->welcome_({std::move(socket), self->issue_ticket()});
                self->accept();
            });
    }

    void close() {
        boost::system::error_code ignored;
        acceptor_.close(ignored);
    }

private:
    std::shared_ptr<void> issue_ticket() {
        --room_;
        return {nullptr, [self = this->shared_from_this()](void*) {
                    ++self->room_;
                    self->accept();
                }};
    }

    EventLoop& loop_;
    Acceptor acceptor_;
    size_t room_;
    const Welcome welcome_;
    bool accepting_ = false;
};

}  // namespace nvmeofd::sockets
