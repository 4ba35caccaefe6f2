#include "daemon/process/log_writer.hpp"

#include <fmt/chrono.h>
#include <poll.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "core/units.hpp"

namespace nvmeofd::process {
namespace {

constexpr size_t longest_backlog_bytes = 2 * MiB;

void write_whole(int descriptor, std::string_view text) {
    while (!text.empty()) {
        const ssize_t written = ::write(descriptor, text.data(), text.size());
        if (written >= 0) {
            text.remove_prefix(written);
        } else if (errno == EAGAIN) {
            pollfd room{.fd = descriptor, .events = POLLOUT};
            poll(&room, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

}  // namespace

struct LogWriter::Backlog {
    struct Line {
        log::Level level;
        std::chrono::system_clock::time_point time;
        std::string text;
    };

    Backlog(int output, bool to_journal) : descriptor(output), journal(to_journal) {}

    std::string format(const Line& line) const {
        constexpr std::array priorities{SD_DEBUG, SD_INFO, SD_WARNING, SD_ERR};
        constexpr std::array names{"debug", "info", "warning", "error"};
        const auto level = static_cast<size_t>(line.level);
        if (journal) return fmt::format("{}{}\n", priorities.at(level), line.text);
        return fmt::format(
            "{:%F %T}.{:03} {}: {}\n", fmt::localtime(std::chrono::system_clock::to_time_t(line.time)),
            line.time.time_since_epoch() / std::chrono::milliseconds(1) % 1000, names.at(level), line.text);
    }

    void drain() {
        pthread_setname_np(pthread_self(), "log");
        std::unique_lock lock(mutex);
        while (!closing || !lines.empty()) {
            filled.wait(lock, [&] { return closing || !lines.empty(); });
            const std::deque<Line> batch = std::exchange(lines, {});
            const size_t lost = std::exchange(left_out, 0);
            bytes = 0;
            lock.unlock();
            std::string text;
            for (const Line& line : batch) text += format(line);
            if (lost) {
                text += format({log::Level::warning, std::chrono::system_clock::now(),
                                fmt::format("{} lines were left out, as the log was not being read", lost)});
            }
            write_whole(descriptor, text);
            unwritten -= batch.size();
            lock.lock();
        }
    }

    const int descriptor;
    const bool journal;
    std::atomic<size_t> unwritten = 0;
    std::mutex mutex;
    std::condition_variable filled;
    std::deque<Line> lines;
    size_t bytes = 0;
    size_t left_out = 0;
    bool closing = false;
};

LogWriter::LogWriter(int descriptor, bool journal)
    : backlog_(std::make_shared<Backlog>(descriptor, journal)) {
    // Never joined, as it may be stuck in a write.
    std::thread([backlog = backlog_] { backlog->drain(); }).detach();
}

LogWriter::~LogWriter() {
    flush();
    const std::lock_guard lock(backlog_->mutex);
    backlog_->closing = true;
    backlog_->filled.notify_one();
}

void LogWriter::write(log::Level level, std::string_view line) {
    const std::lock_guard lock(backlog_->mutex);
    if (backlog_->bytes > longest_backlog_bytes) {
        ++backlog_->left_out;
        return;
    }
    backlog_->bytes += sizeof(Backlog::Line) + line.size();
    backlog_->lines.push_back({level, std::chrono::system_clock::now(), std::string(line)});
    ++backlog_->unwritten;
    backlog_->filled.notify_one();
}

void LogWriter::flush() const {
    for (int waited_ms = 0; backlog_->unwritten && waited_ms < 1000; ++waited_ms) poll(nullptr, 0, 1);
}

bool is_journal(int descriptor) {
    const char* stream = std::getenv("JOURNAL_STREAM");
    struct stat status {};
    return stream && fstat(descriptor, &status) == 0 &&
           stream == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

}  // namespace nvmeofd::process
