#pragma once

#include <chrono>

namespace nvmeofd {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline double to_seconds(Duration duration) {
    return std::chrono::duration<double>(duration).count();
}

/// Monotonic time. Any thread may call it.
class Clock {
public:
    virtual ~Clock() = default;
    virtual Time now() const = 0;
};

class SystemClock final : public Clock {
public:
    Time now() const override { return std::chrono::steady_clock::now(); }
};

}  // namespace nvmeofd
