#include "net/reactor.hpp"

#include <gtest/gtest.h>

#include "core/file_descriptor.hpp"

namespace nvmeofd::net {
namespace {

/// The parameter is whether it uses io_uring.
class Reactors : public testing::TestWithParam<bool>, protected Reactor::Client {
protected:
    Reactors() {
        std::array<int, 2> pair{};
        EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()), 0);
        ours = FileDescriptor(pair[0]);
        theirs = FileDescriptor(pair[1]);
    }

    void ready(Readiness) override { ++events; }

    SystemClock clock;
    Poller poller{clock};
    std::unique_ptr<Reactor> reactor = Reactor::create(poller, GetParam());
    FileDescriptor ours;
    FileDescriptor theirs;
    int events = 0;
};
INSTANTIATE_TEST_SUITE_P(Both, Reactors, testing::Bool());

TEST_P(Reactors, LetGoOfASocketThatHasAnEventPending) {
    reactor->add(ours.get(), *this);
    reactor->remove(ours.get());
    ours = {};
    reactor->poll();
    pollfd closed{.fd = theirs.get(), .events = POLLRDHUP};
    EXPECT_EQ(poll(&closed, 1, 10'000), 1);
    EXPECT_EQ(events, 0);
}

}  // namespace
}  // namespace nvmeofd::net
