#include "daemon/doctor/patience.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "core/error.hpp"
#include "core/file_descriptor.hpp"

namespace nvmeofd::doctor {
namespace {

[[noreturn]] void work_and_exit(const std::function<std::string()>& work, const FileDescriptor& output) {
    setpgid(0, 0);
    // A child that hangs must not keep the pipes of our own caller open.
    const FileDescriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null.get(), standard);
    std::string text;
    bool failed = false;
    try {
        text = work();
    } catch (const std::exception& error) {
        text = error.what();
        failed = true;
    }
    _exit(write(output.get(), text.data(), text.size()) < 0 || failed);
}

}  // namespace

std::string with_patience(const std::string& subject, std::chrono::seconds patience,
                          const std::function<std::string()>& work) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC)) throw_errno("cannot make a pipe");
    const FileDescriptor input(ends[0]);
    FileDescriptor output(ends[1]);
    const pid_t child = fork();
    if (child < 0) throw_errno("cannot start a process");
    if (child == 0) work_and_exit(work, output);
    output = {};

    std::string text;
    std::array<char, 4096> chunk{};
    pollfd waiting{.fd = input.get(), .events = POLLIN};
    while (poll(&waiting, 1, static_cast<int>(patience.count() * 1000)) > 0) {
        if (const ssize_t length = read(input.get(), chunk.data(), chunk.size()); length > 0) {
            text.append(chunk.data(), length);
            continue;
        }
        int status = 0;
        waitpid(child, &status, 0);
        if (status != 0) throw Error(text.empty() ? fmt::format("cannot examine {}", subject) : text);
        return text;
    }
    kill(-child, SIGKILL);
    throw Error(fmt::format("{} did not answer in {} s", subject, patience.count()), ETIMEDOUT);
}

}  // namespace nvmeofd::doctor
