#pragma once

#include <fmt/format.h>

#include <functional>
#include <string_view>

#include "core/clock.hpp"

/// Every message is made printable before it is written. Pass other people's strings through
/// quote() as well, so that a reader sees where they end.
namespace nvmeofd::log {

enum class Level { debug, info, warning, error };

void set_level(Level level);
bool enabled(Level level);

/// Sends lines to `sink` instead of standard error; an empty one restores that. The sink is called
/// from any thread, pollers included. Set it while no other thread runs.
void set_sink(std::function<void(Level, std::string_view)> sink);

void write(Level level, fmt::string_view format, fmt::format_args arguments);

template <Level level>
struct Writer {
    template <class... Args>
    void operator()(fmt::format_string<Args...> format, Args&&... args) const {
        write(level, format, fmt::make_format_args(args...));
    }
};

inline constexpr Writer<Level::debug> debug;
inline constexpr Writer<Level::info> info;
inline constexpr Writer<Level::warning> warning;
inline constexpr Writer<Level::error> error;

/// Bounds the messages that a host or a failing disk can cause. It belongs to one thread.
class RateLimit {
public:
    explicit RateLimit(unsigned burst = 20, Duration period = std::chrono::seconds(10))
        : burst_(burst), period_(period) {}

    /// Whether to log now. The first message after a gap is preceded by a count of those left out.
    bool allows(Time now);

private:
    unsigned burst_;
    Duration period_;
    Time period_end_{};
    unsigned used_ = 0;
    uint64_t suppressed_ = 0;
};

}  // namespace nvmeofd::log
