#include "core/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <utility>

#include "core/log_format.hpp"
#include "core/text.hpp"

namespace nvmeofd::log {
namespace {

std::atomic<Level> threshold{Level::info};
std::function<void(Level, std::string_view)> chosen_sink;

spdlog::logger standard_error_logger() {
    spdlog::logger logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    logger.set_pattern(line_pattern);
    logger.set_level(spdlog::level::debug);
    return logger;
}

}  // namespace

void set_level(Level level) {
    threshold = level;
}

bool enabled(Level level) {
    return level >= threshold.load(std::memory_order_relaxed);
}

void set_sink(std::function<void(Level, std::string_view)> sink) {
    chosen_sink = std::move(sink);
}

void write(Level level, fmt::string_view format, fmt::format_args arguments) {
    if (!enabled(level)) return;
    const std::string line = printable(fmt::vformat(format, arguments));
    if (chosen_sink) return chosen_sink(level, line);

    static spdlog::logger logger = standard_error_logger();
    logger.log(to_spdlog(level), spdlog::string_view_t(line));
}

bool RateLimit::allows(Time now) {
    if (now >= period_end_) {
        if (suppressed_) warning("{} messages like the next were left out", std::exchange(suppressed_, 0));
        period_end_ = now + period_;
        used_ = 0;
    }
    if (used_ == burst_) {
        ++suppressed_;
        return false;
    }
    ++used_;
    return true;
}

}  // namespace nvmeofd::log
