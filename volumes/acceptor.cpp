#include "volumes/acceptor.hpp"

#include <sys/socket.h>

#include <atomic>
#include <thread>

#include "core/log.hpp"

namespace nvmeofd::volumes {

struct Acceptor::Shared : std::enable_shared_from_this<Shared> {
    Shared(FileDescriptor listening, Serve function)
        : socket(std::move(listening)), serve(std::move(function)) {}

    void accept_all() {
        while (!closed) {
            for (unsigned count = open; count >= most_connections; count = open) open.wait(count);
            FileDescriptor connection(accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
            // Out of descriptors or threads, most likely; trying again at once would spin.
            if (!connection || !start(std::move(connection)))
                std::this_thread::sleep_for(std::chrono::milliseconds(100));
        }
    }

    bool start(FileDescriptor accepted) {
        ++open;
        try {
            std::thread([self = shared_from_this(), connection = std::move(accepted)] {
                self->run(connection);
            }).detach();
            return true;
        } catch (const std::system_error&) {
            --open;
            return false;
        }
    }

    void run(const FileDescriptor& connection) {
        try {
            serve(connection);
        } catch (const std::exception& error) {
            log::debug("a connection has ended: {}", error.what());
        }
        --open;
        open.notify_one();
    }

    const FileDescriptor socket;
    const Serve serve;
    std::atomic<unsigned> open = 0;
    std::atomic<bool> closed = false;
};

Acceptor::Acceptor(FileDescriptor socket, Serve serve)
    : shared_(std::make_shared<Shared>(std::move(socket), std::move(serve))) {
    std::thread([shared = shared_] { shared->accept_all(); }).detach();
}

Acceptor::~Acceptor() {
    shared_->closed = true;
    shutdown(shared_->socket.get(), SHUT_RD);
}

bool Acceptor::is_idle() const {
    return shared_->open == 0;
}

}  // namespace nvmeofd::volumes
