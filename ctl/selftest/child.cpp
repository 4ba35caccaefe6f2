#include "ctl/selftest/child.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "core/error.hpp"

namespace nvmeofd::selftest {
namespace {

/// A process that is stuck in a driver cannot be killed, and is left behind after this.
constexpr std::chrono::seconds kill_timeout(5);

[[noreturn]] void become_child(pid_t parent, const std::function<void()>& body) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(EXIT_FAILURE);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    try {
        body();
    } catch (const std::exception& error) {
        dprintf(STDERR_FILENO, "error: %s\n", error.what());
        _exit(EXIT_FAILURE);
    }
    _exit(EXIT_SUCCESS);
}

}  // namespace

Child::Child(const std::function<void()>& body) {
    std::signal(SIGCHLD, SIG_DFL);  // if we inherited it ignored, there would be no status to wait for
    const pid_t parent = getpid();
    id_ = fork();
    if (id_ < 0) throw_errno("cannot start a process");
    if (id_ == 0) become_child(parent, body);
}

Child::~Child() {
    signal(SIGKILL);
    wait(kill_timeout);
}

void Child::signal(int number) {
    if (!status_) kill(id_, number);
}

std::optional<int> Child::wait(Duration timeout) {
    eventually(timeout, [this] {
        if (int status = 0; !status_ && waitpid(id_, &status, WNOHANG) == id_) status_ = status;
        return status_.has_value();
    });
    return status_;
}

std::string describe_exit(int status) {
    if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
    return "was killed by " + signal_name(WTERMSIG(status));
}

std::string signal_name(int number) {
    const char* const name = sigabbrev_np(number);
    return name ? fmt::format("SIG{}", name) : fmt::format("signal {}", number);
}

bool eventually(Duration timeout, const std::function<bool()>& condition) {
    const SystemClock clock;
    const Time deadline = clock.now() + timeout;
    while (!condition()) {
        if (clock.now() >= deadline) return false;
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return true;
}

}  // namespace nvmeofd::selftest
