#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "core/file_descriptor.hpp"
#include "core/task.hpp"

namespace nvmeofd {

/// Messages from any thread to one owner, run in the order in which they were posted.
class Mailbox {
public:
    Mailbox();

    void post(Task message);

    /// For the owning thread. It costs one load, so a busy poller can call it on every turn.
    bool has_mail() const { return has_mail_.load(std::memory_order_relaxed); }
    void deliver();

    /// Asks for descriptor() to become readable on the next post. False if mail is waiting.
    bool arm();
    void acknowledge_wakeup();
    int descriptor() const { return wakeup_.get(); }

private:
    FileDescriptor wakeup_;
    std::atomic<bool> has_mail_ = false;
    std::mutex mutex_;
    bool armed_ = false;
    std::vector<Task> posted_;
    std::vector<Task> delivering_;
};

}  // namespace nvmeofd
