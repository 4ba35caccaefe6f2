#include <sys/epoll.h>

#include <array>

#include "core/error.hpp"
#include "net/reactor.hpp"

namespace nvmeofd::net {
namespace {

FileDescriptor open_epoll() {
    FileDescriptor epoll(epoll_create1(EPOLL_CLOEXEC));
    if (!epoll) throw_errno("cannot create an epoll descriptor");
    return epoll;
}

/// One system call for each poll() and for each transfer.
class EpollReactor final : public Reactor {
public:
    explicit EpollReactor(Poller& poller) : epoll_(open_epoll()), watch_(poller, epoll_.get(), [] {}) {}

    void add(int socket, Client& client) override {
        epoll_event event{.events = Readiness::wanted | EPOLLET, .data = {.ptr = &client}};
        if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event)) throw_errno("cannot watch a socket");
    }

    void remove(int socket) override { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr); }

    /// It takes every event, so that no socket is read while its hang-up is still unreported.
    bool poll() override {
        std::array<epoll_event, 128> events;
        for (bool any = false;; any = true) {
            const size_t count = std::max(epoll_wait(epoll_.get(), events.data(), events.size(), 0), 0);
            for (const epoll_event& event : std::span(events.data(), count))
                static_cast<Client*>(event.data.ptr)->ready({event.events});
            if (count < events.size()) return any || count > 0;
        }
    }

    void receive(std::span<Transfer> transfers) override {
        for (Transfer& each : transfers) note(each, recvmsg(each.socket, &each.message, MSG_DONTWAIT));
    }

    void send(std::span<Transfer> transfers) override {
        for (Transfer& each : transfers)
            note(each, sendmsg(each.socket, &each.message, MSG_DONTWAIT | MSG_NOSIGNAL));
    }

private:
    static void note(Transfer& transfer, ssize_t result) { transfer.result = result < 0 ? -errno : result; }

    FileDescriptor epoll_;
    Watch watch_;
};

}  // namespace

std::unique_ptr<Reactor> create_epoll_reactor(Poller& poller) {
    return std::make_unique<EpollReactor>(poller);
}

}  // namespace nvmeofd::net
