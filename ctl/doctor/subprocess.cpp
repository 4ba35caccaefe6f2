#include "ctl/doctor/subprocess.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "core/error.hpp"
#include "core/file_descriptor.hpp"
#include "core/text.hpp"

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

std::string shell_word(std::string_view text) {
    const auto plain = [](unsigned char byte) {
        return std::isalnum(byte) || std::string_view("%+,-./:@_").find(byte) != std::string_view::npos;
    };
    if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);

    // Inside $'...', the shell turns printable()'s \xNN back into the byte.
    const bool needs_escapes = printable(text) != text;
    std::string inner;
    for (const char byte : text) {
        if (byte == '\'') {
            inner += needs_escapes ? "\\'" : "'\\''";
        } else if (byte == '\\' && needs_escapes) {
            inner += "\\\\";
        } else {
            inner += byte;
        }
    }
    return (needs_escapes ? "$'" : "'") + printable(inner) + "'";
}

CommandResult run_system_tool(std::string_view name, const std::string& command) {
    FILE* const tool = popen(("PATH=/usr/sbin:/sbin " + command).c_str(), "re");
    if (!tool) throw_errno("cannot start `" + std::string(name) + "`");
    std::string output;
    for (int byte = 0; (byte = fgetc(tool)) != EOF;) output += static_cast<char>(byte);
    return {pclose(tool), output};
}

std::string with_timeout(const std::string& subject, std::chrono::seconds timeout,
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
    while (poll(&waiting, 1, static_cast<int>(timeout.count() * 1000)) > 0) {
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
    throw Error(fmt::format("{} did not answer in {} s", subject, timeout.count()), ETIMEDOUT);
}

}  // namespace nvmeofd::doctor
