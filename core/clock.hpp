#pragma once

#include <chrono>
#include <ctime>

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
    /// What steady_clock::now() does, without its call into libstdc++. A poller asks on every turn.
    Time now() const override {
        timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        return Time(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
    }
};

}  // namespace nvmeofd
