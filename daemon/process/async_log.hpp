#pragma once

#include <memory>
#include <string_view>

#include "core/log.hpp"

namespace nvmeofd::process {

/// Writes log lines from a thread of its own, so that a stalled terminal, pipe or journal stalls nobody
/// else. Past a limit, lines are counted and left out.
class LogWriter {
public:
    /// Under the journal a line starts with its priority, and otherwise with the time and its level.
    LogWriter(int descriptor, bool journal);
    LogWriter(const LogWriter&) = delete;
    LogWriter& operator=(const LogWriter&) = delete;
    ~LogWriter();

    /// Any thread may call it.
    void write(log::Level level, std::string_view line);

    /// Waits for what has been logged to be written, for a second at most. Safe in a signal handler.
    void flush() const;

private:
    struct Backlog;
    std::shared_ptr<Backlog> backlog_;
};

/// Whether systemd has connected `descriptor` to the journal.
bool is_journal(int descriptor);

}  // namespace nvmeofd::process
