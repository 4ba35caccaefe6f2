#include "core/tool.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <sstream>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/text.hpp"

namespace nvmeofd {
namespace {

constexpr size_t longest_message = 1000;

FileDescriptor new_memory_file() {
    FileDescriptor file(memfd_create("output", MFD_CLOEXEC));
    if (!file) throw_errno("cannot make a file in memory");
    return file;
}

std::string contents_of(const FileDescriptor& file) {
    std::string text(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
    if (pread(file.get(), text.data(), text.size(), 0) != std::ssize(text))
        throw_errno("cannot read a tool's output");
    return text;
}

/// The end of `text`, on one line.
std::string last_words(const std::string& text) {
    std::istringstream words(text.substr(text.size() - std::min(text.size(), longest_message)));
    std::string line;
    for (std::string word; words >> word;) line.append(line.empty() ? "" : " ").append(word);
    return printable(line);
}

}  // namespace

std::string run_tool(const std::vector<std::string>& arguments, const FileDescriptor& input) {
    const FileDescriptor output = new_memory_file();
    const FileDescriptor errors = new_memory_file();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    const Handle<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> owner(&actions);
    if (input) posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
    if (!input) posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    std::vector<char*> words;
    words.reserve(arguments.size() + 1);
    for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.c_str()));
    words.push_back(nullptr);
    pid_t child = 0;
    if (const int code = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ))
        throw_errno(fmt::format("cannot run `{}`", arguments[0]), code);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) throw_errno("cannot wait for " + arguments[0]);
    if (status == 0) return contents_of(output);

    const std::string message = last_words(contents_of(errors));
    const std::string ending = WIFSIGNALED(status) ? fmt::format("signal {}", WTERMSIG(status))
                                                   : fmt::format("status {}", WEXITSTATUS(status));
    throw Error(fmt::format("`{}` has failed: {}", arguments[0], message.empty() ? ending : message));
}

}  // namespace nvmeofd
