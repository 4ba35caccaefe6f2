#include "ctl/selftest/supervisor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "core/error.hpp"
#include "core/file_descriptor.hpp"
#include "core/scratch_folder.hpp"
#include "core/text.hpp"
#include "ctl/selftest/child.hpp"

namespace nvmeofd::selftest {
namespace {

constexpr std::chrono::seconds exit_timeout(5);

/// While it lives, the signals that would end this process only make a descriptor readable.
class TerminationSignals {
public:
    TerminationSignals() {
        sigset_t signals;
        sigemptyset(&signals);
        for (const int number : {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM}) {
            struct sigaction action {};
            sigaction(number, nullptr, &action);
            if (action.sa_handler != SIG_IGN) sigaddset(&signals, number);  // as under nohup
        }
        descriptor_ = FileDescriptor(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
        if (!descriptor_) throw_errno("cannot catch signals");
        sigprocmask(SIG_BLOCK, &signals, &before_);
    }
    ~TerminationSignals() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

    int descriptor() const { return descriptor_.get(); }

    std::optional<int> take() const {
        signalfd_siginfo info{};
        return read(descriptor(), &info, sizeof info) > 0 ? std::optional<int>(info.ssi_signo) : std::nullopt;
    }

private:
    FileDescriptor descriptor_;
    sigset_t before_{};
};

ScratchFolder make_scratch_folder() {
    const char* const chosen = std::getenv("TMPDIR");
    try {
        return {chosen && *chosen ? chosen : "/tmp", "nvmeofd-selftest"};
    } catch (const Error& error) {
        throw Error(fmt::format("{}; choose another with TMPDIR", error.what()), error.code());
    }
}

/// A child and all that it starts. They form a process group, so a terminal's signals reach us alone.
class ProcessGroup {
public:
    explicit ProcessGroup(const std::function<void()>& body)
        : leader_([&body] {
              setpgid(0, 0);
              body();
          }) {
        setpgid(leader_.id(), leader_.id());  // whichever of us runs first
    }

    /// The leader's children become ours. None may be left to write to the scratch folder. They need a
    /// signal of their own, as running a program with file capabilities clears the parent-death signal.
    ~ProcessGroup() {
        leader_.signal(SIGKILL);
        leader_.wait(exit_timeout);
        eventually(exit_timeout, [this] {
            // Only a child that we have not reaped keeps the group's id from being used again.
            const pid_t reaped = waitpid(-leader_.id(), nullptr, WNOHANG);
            if (reaped == 0) kill(-leader_.id(), SIGKILL);
            return reaped < 0;
        });
    }

    Child& leader() { return leader_; }

private:
    /// While it lives, the orphans of our descendants become our children.
    struct Subreaper {
        Subreaper() { prctl(PR_SET_CHILD_SUBREAPER, 1); }
        ~Subreaper() { prctl(PR_SET_CHILD_SUBREAPER, 0); }
    };

    Subreaper subreaper_;
    Child leader_;
};

void send_line(const FileDescriptor& pipe, const std::string& line) {
    if (dprintf(pipe.get(), "%s\n", line.c_str()) < 0) throw_errno("cannot report");
}

/// False at the end of the pipe.
bool take_lines(const FileDescriptor& pipe, std::string& pending, const LineHandler& take) {
    std::array<char, 4096> chunk{};
    const ssize_t count = read(pipe.get(), chunk.data(), chunk.size());
    if (count <= 0) return false;
    pending.append(chunk.data(), count);
    for (size_t end = pending.find('\n'); end != std::string::npos; end = pending.find('\n')) {
        take(pending.substr(0, end));
        pending.erase(0, end + 1);
    }
    return true;
}

}  // namespace

std::optional<std::string> supervise(const Work& work, const LineHandler& take, Duration timeout) {
    const TerminationSignals signals;
    const ScratchFolder scratch = make_scratch_folder();
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot create a pipe");
    const FileDescriptor reader(ends[0]);
    FileDescriptor writer(ends[1]);
    ProcessGroup group(
        [&] { work(scratch.path(), [&](const std::string& line) { send_line(writer, line); }); });
    writer = {};

    const auto timeout_ms = static_cast<int>(timeout / std::chrono::milliseconds(1));
    std::array<pollfd, 2> watched{{{signals.descriptor(), POLLIN}, {reader.get(), POLLIN}}};
    for (std::string pending;;) {
        const int ready = poll(watched.data(), watched.size(), timeout_ms);
        if (ready < 0 && errno != EINTR) throw_errno("cannot wait for the initiator");
        if (ready == 0) return fmt::format("the initiator made no progress for {:g} s", timeout_ms / 1000.0);
        if (ready > 0 && watched[1].revents) {
            if (!take_lines(reader, pending, take)) break;
        } else if (const std::optional<int> number = signals.take()) {
            return "interrupted by " + signal_name(*number);
        }
    }
    const std::optional<int> status = group.leader().wait(exit_timeout);
    if (!status) return "the initiator cannot exit; see the kernel's log";
    return *status == 0 ? std::nullopt : std::optional("the initiator " + describe_exit(*status));
}

}  // namespace nvmeofd::selftest
