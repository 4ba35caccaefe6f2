#pragma once

#include <functional>
#include <string_view>

namespace nvmeofd::test {

/// While it exists, `observer` runs before each system call that a durable write is made of, on the
/// caller's thread. It returns the errno value to fail the call with, or 0, and may take its time.
/// Its own calls are not observed.
class ObservedCalls {
public:
    using Observer = std::function<int(std::string_view call)>;

    explicit ObservedCalls(Observer observer);
    ObservedCalls(const ObservedCalls&) = delete;
    ObservedCalls& operator=(const ObservedCalls&) = delete;
    ~ObservedCalls();
};

}  // namespace nvmeofd::test
