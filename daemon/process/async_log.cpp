#include "daemon/process/async_log.hpp"

#include <poll.h>
#include <spdlog/async.h>
#include <spdlog/sinks/base_sink.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

#include "core/log_format.hpp"

namespace nvmeofd::process {
namespace {

/// spdlog's own sinks use stdio, which loses lines if the descriptor is non-blocking.
void write_whole(int descriptor, std::string_view text) {
    while (!text.empty()) {
        const ssize_t written = ::write(descriptor, text.data(), text.size());
        if (written >= 0) {
            text.remove_prefix(written);
        } else if (errno == EAGAIN) {
            pollfd writable{.fd = descriptor, .events = POLLOUT};
            poll(&writable, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

/// Only the pool's one thread calls it.
class DescriptorSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
public:
    DescriptorSink(int descriptor, bool journal, spdlog::details::thread_pool& pool)
        : descriptor_(descriptor), journal_(journal), pool_(pool) {
        set_pattern(journal ? "%v" : log::line_pattern);
    }

    /// Lines that were queued and are neither written nor reported as dropped.
    std::atomic<size_t> pending = 0;

private:
    /// A line is dropped only for a newer one, so a call that reports it always follows.
    void sink_it_(const spdlog::details::log_msg& line) override {
        const size_t dropped = pool_.overrun_counter() - reported_;
        if (dropped) {
            const std::string text =
                fmt::format("{} lines were left out, as the log was not being read", dropped);
            print({line.time, {}, {}, spdlog::level::warn, text});
            reported_ += dropped;
        }
        print(line);
        pending -= dropped + 1;
    }

    void flush_() override {}

    void print(const spdlog::details::log_msg& line) {
        constexpr std::array<std::string_view, 4> priorities{SD_DEBUG, SD_INFO, SD_WARNING, SD_ERR};
        spdlog::memory_buf_t text;
        if (journal_) text.append(priorities.at(line.level - spdlog::level::debug));
        formatter_->format(line, text);
        write_whole(descriptor_, {text.data(), text.size()});
    }

    const int descriptor_;
    const bool journal_;
    spdlog::details::thread_pool& pool_;
    size_t reported_ = 0;
};

}  // namespace

struct AsyncLog::Logger {
    std::shared_ptr<spdlog::details::thread_pool> pool;
    std::shared_ptr<DescriptorSink> sink;
    std::shared_ptr<spdlog::logger> front;
};

AsyncLog::AsyncLog(int descriptor, bool journal) : logger_(std::make_unique<Logger>()) {
    auto& [pool, sink, front] = *logger_;
    pool = std::make_shared<spdlog::details::thread_pool>(queue_lines, 1,
                                                          [] { pthread_setname_np(pthread_self(), "log"); });
    sink = std::make_shared<DescriptorSink>(descriptor, journal, *pool);
    front =
        std::make_shared<spdlog::async_logger>("", sink, pool, spdlog::async_overflow_policy::overrun_oldest);
    front->set_level(spdlog::level::debug);
    front->set_error_handler([](const std::string&) {});  // the default one writes on the caller's thread
}

AsyncLog::~AsyncLog() {
    flush();
    // The pool's destructor joins its thread, which may be stuck in a write.
    std::thread([logger = std::move(logger_)] {}).detach();
}

void AsyncLog::write(log::Level level, std::string_view line) {
    ++logger_->sink->pending;
    logger_->front->log(log::to_spdlog(level), spdlog::string_view_t(line));
}

/// spdlog's flush() does not wait, and its queue_size() takes a lock that the aborting thread may hold.
void AsyncLog::flush() const {
    for (int waited_ms = 0; logger_->sink->pending && waited_ms < 1000; ++waited_ms) poll(nullptr, 0, 1);
}

bool is_journal(int descriptor) {
    const char* stream = std::getenv("JOURNAL_STREAM");
    struct stat status {};
    return stream && fstat(descriptor, &status) == 0 &&
           stream == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

}  // namespace nvmeofd::process
