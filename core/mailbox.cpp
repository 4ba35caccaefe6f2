#include "core/mailbox.hpp"

#include <sys/eventfd.h>

#include "core/error.hpp"

namespace nvmeofd {

Mailbox::Mailbox() : wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!wakeup_) throw_errno("cannot create an event descriptor");
}

void Mailbox::post(Task message) {
    // The wakeup is sent under the lock, because the message may cause the mailbox to be destroyed.
    const std::lock_guard lock(mutex_);
    posted_.push_back(std::move(message));
    has_mail_.store(true, std::memory_order_relaxed);
    if (std::exchange(armed_, false)) eventfd_write(wakeup_.get(), 1);
}

void Mailbox::deliver() {
    {
        const std::lock_guard lock(mutex_);
        delivering_.swap(posted_);
        has_mail_.store(false, std::memory_order_relaxed);
    }
    for (Task& message : delivering_) std::exchange(message, {})();
    delivering_.clear();
}

bool Mailbox::arm() {
    const std::lock_guard lock(mutex_);
    armed_ = posted_.empty();
    return armed_;
}

void Mailbox::acknowledge_wakeup() {
    eventfd_t count = 0;
    eventfd_read(wakeup_.get(), &count);
}

}  // namespace nvmeofd
