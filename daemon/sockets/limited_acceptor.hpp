#pragma once

#include <utility>  // Asio 1.74 uses it without including it

#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/basic_stream_socket.hpp>
#include <boost/asio/steady_timer.hpp>

#include "daemon/sockets/event_loop.hpp"

namespace nvmeofd::sockets {

namespace asio = boost::asio;
using boost::system::error_code;

/// An accepted connection. It counts against its acceptor's limit until it is destroyed.
template <class Protocol>
class Session {
public:
    using Socket = typename Protocol::socket;

    Session(Socket socket, std::shared_ptr<void> slot)
        : slot_(std::move(slot)),
          socket_(std::make_shared<Socket>(std::move(socket))),
          timer_(socket_->get_executor()) {}

    Socket& socket() { return *socket_; }

    /// Closes the socket after `time`, unless this or lift_deadline() is called before then.
    void set_deadline(Duration time) {
        timer_.expires_after(time);
        timer_.async_wait([weak = std::weak_ptr(socket_)](error_code error) {
            if (const auto socket = weak.lock(); socket && !error) socket->close(error);
        });
    }
    void lift_deadline() { timer_.cancel(); }

private:
    std::shared_ptr<void> slot_;
    std::shared_ptr<Socket> socket_;
    asio::steady_timer timer_;
};

/// Accepts connections while fewer than `capacity` are open. The rest wait in the kernel's backlog.
template <class Protocol>
class LimitedAcceptor : public std::enable_shared_from_this<LimitedAcceptor<Protocol>> {
public:
    using Acceptor = typename Protocol::acceptor;
    using Socket = typename Protocol::socket;
    using AcceptHandler = std::function<void(Session<Protocol>)>;

    LimitedAcceptor(EventLoop& loop, Acceptor acceptor, size_t capacity, AcceptHandler on_accept)
        : loop_(loop),
          acceptor_(std::move(acceptor)),
          free_slots_(capacity),
          on_accept_(std::move(on_accept)) {}

    void accept() {
        if (!free_slots_ || !acceptor_.is_open() || std::exchange(accepting_, true)) return;
        acceptor_.async_accept([self = this->shared_from_this()](error_code error, Socket socket) {
            self->accepting_ = false;
            // Out of descriptors, most likely; trying again at once would spin.
            if (error) return self->loop_.after(std::chrono::milliseconds(100), [self] { self->accept(); });
            self->on_accept_({std::move(socket), self->take_slot()});
            self->accept();
        });
    }

    void close() {
        error_code ignored;
        acceptor_.close(ignored);
    }

private:
    std::shared_ptr<void> take_slot() {
        --free_slots_;
        return {nullptr, [self = this->shared_from_this()](void*) {
                    ++self->free_slots_;
                    self->accept();
                }};
    }

    EventLoop& loop_;
    Acceptor acceptor_;
    size_t free_slots_;
    const AcceptHandler on_accept_;
    bool accepting_ = false;
};

}  // namespace nvmeofd::sockets
