#pragma once

#include <memory>
#include <string_view>

#include "core/log.hpp"

namespace nvmeofd::process {

/// spdlog's asynchronous logger, set up so that a stalled terminal, pipe or journal blocks no caller. When
/// its queue is full, the oldest lines are dropped and counted.
class AsyncLog {
public:
    /// spdlog allocates the whole queue at once, at about 400 bytes a line.
    static constexpr size_t queue_lines = 8192;

    /// Under the journal a line starts with its priority, and otherwise with the time and its level.
    AsyncLog(int descriptor, bool journal);
    ~AsyncLog();

    /// Any thread may call it.
    void write(log::Level level, std::string_view line);

    /// Waits for what has been logged to be written, for a second at most. Safe in a signal handler.
    void flush() const;

private:
    struct Logger;
    std::unique_ptr<Logger> logger_;
};

/// Whether systemd has connected `descriptor` to the journal.
bool is_journal(int descriptor);

}  // namespace nvmeofd::process
