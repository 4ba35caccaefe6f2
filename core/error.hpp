#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>

namespace nvmeofd {

/// An operating failure off the data path. Its message is fit to show to an administrator.
class Error : public std::runtime_error {
public:
    explicit Error(const std::string& message, int code = 0) : std::runtime_error(message), code_(code) {}

    /// The errno value behind it, or 0.
    int code() const { return code_; }

private:
    int code_;
};

std::string errno_text(int code);

/// Throws "WHAT: the system's description of `code`".
[[noreturn]] void throw_errno(std::string_view what, int code = errno);

[[noreturn]] void invariant_broken(const char* condition, const char* file, int line);

}  // namespace nvmeofd

/// Checks an internal invariant, never input. It is on in every build, as a crash is safer than corruption.
#define NVMEOFD_ASSERT(condition)                \
    (__builtin_expect(!!(condition), 1) ? void() \
                                        : ::nvmeofd::invariant_broken(#condition, __FILE__, __LINE__))
