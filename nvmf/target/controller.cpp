#include "nvmf/target/controller.hpp"

#include "nvmf/target/limits.hpp"

namespace nvmeofd::target {

void ErrorLog::add(nvme_error_log_page entry) {
    const std::lock_guard lock(mutex_);
    entry.error_count = ++count_;
    entries_.push_front(entry);
    if (entries_.size() > limits::error_log_entries) entries_.pop_back();
}

std::deque<nvme_error_log_page> ErrorLog::entries() const {
    const std::lock_guard lock(mutex_);
    return entries_;
}

uint64_t ErrorLog::count() const {
    const std::lock_guard lock(mutex_);
    return count_;
}

void ErrorLog::count_from(uint64_t count) {
    const std::lock_guard lock(mutex_);
    count_ = count;
}

}  // namespace nvmeofd::target
