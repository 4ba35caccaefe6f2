#include "net/reactor.hpp"

#include "core/error.hpp"
#include "core/log.hpp"

namespace nvmeofd::net {

std::unique_ptr<Reactor> Reactor::create(Poller& poller, bool use_io_uring) {
    try {
        if (use_io_uring) return create_ring_reactor(poller);
    } catch (const Error& error) {
        log::info("TCP uses epoll, which takes more system calls: {}", error.what());
    }
    return create_epoll_reactor(poller);
}

}  // namespace nvmeofd::net
