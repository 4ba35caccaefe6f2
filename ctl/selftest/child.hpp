#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "core/clock.hpp"

namespace nvmeofd::selftest {

/// A process that outlives neither this object nor the thread that made it.
class Child {
public:
    /// The child runs `body` with no signal blocked, and exits with 0, or with 1 if that throws. Throws
    /// Error.
    explicit Child(const std::function<void()>& body);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child();

    pid_t id() const { return id_; }
    void signal(int number);

    /// Its status as waitpid() gives it, if it has ended or does so in time.
    std::optional<int> wait(Duration timeout);

private:
    pid_t id_;
    std::optional<int> status_;
};

/// "exited with status 1" or "was killed by SIGSEGV".
std::string describe_exit(int status);

/// "SIGTERM".
std::string signal_name(int number);

/// Asks until the answer is true, or time is up. Returns the last answer.
bool eventually(Duration timeout, const std::function<bool()>& condition);

}  // namespace nvmeofd::selftest
