// Preloaded into any TCP target that is measured. Callgrind counts from its last accept() until it closes
// that socket, which leaves out its start, the host's admin queue being set up, and its end.
//
// With SOCKET_METER_SLEEP, the fourth epoll_wait() in a row that finds nothing waits. A target that never
// sleeps then uses the processor only for its work.

#include <dlfcn.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <atomic>
#include <cstdlib>

namespace {

std::atomic<int> last_accepted = -1;

template <class Function>
Function* next(Function&, const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int note_accepted(int socket) {
    sockaddr_storage address{};
    socklen_t size = sizeof address;
    if (socket < 0 || getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0) return socket;
    if (address.ss_family == AF_UNIX) return socket;
    last_accepted = socket;
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_ZERO_STATS;
    return socket;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved names
extern "C" int accept(int listener, sockaddr* address, socklen_t* size) {
    static auto* const real = next(accept, "accept");
    return note_accepted(real(listener, address, size));
}

extern "C" int accept4(int listener, sockaddr* address, socklen_t* size, int flags) {
    static auto* const real = next(accept4, "accept4");
    return note_accepted(real(listener, address, size, flags));
}

extern "C" int close(int descriptor) {
    static auto* const real = next(close, "close");
    int expected = descriptor;
    if (descriptor >= 0 && last_accepted.compare_exchange_strong(expected, -1)) CALLGRIND_DUMP_STATS;
    return real(descriptor);
}

extern "C" int epoll_wait(int epoll, epoll_event* events, int most, int timeout) {
    static auto* const real = next(epoll_wait, "epoll_wait");
    static const bool sleeps = std::getenv("SOCKET_METER_SLEEP") != nullptr;
    static thread_local unsigned empty = 0;
    // Not for ever, as the target has timers and a listener elsewhere.
    const bool waits = sleeps && timeout == 0 && empty % 4 == 3;
    const int count = real(epoll, events, most, waits ? 1 : timeout);
    empty = count > 0 ? 0 : empty + 1;
    return count;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
