#pragma once

#include <mutex>

// Present only under ThreadSanitizer.
extern "C" {
[[gnu::weak]] void AnnotateIgnoreReadsBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreReadsEnd(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreSyncBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreSyncEnd(const char* file, int line);
}

namespace nvmeofd::sim {

/// Holds a mutex that ThreadSanitizer overlooks, along with all that is done under it.
///
/// A real NIC or disk does not order one thread's calls after another's. With a plain lock every
/// call into a stand-in would look like synchronisation, and hide the callers' races.
class QuietLock {
public:
    explicit QuietLock(std::mutex& mutex) : mutex_(mutex) {
        if (AnnotateIgnoreSyncBegin) {
            AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
            AnnotateIgnoreReadsBegin(__FILE__, __LINE__);  // which covers writes too
        }
        mutex_.lock();
    }
    QuietLock(const QuietLock&) = delete;
    QuietLock& operator=(const QuietLock&) = delete;

    ~QuietLock() {
        mutex_.unlock();
        if (AnnotateIgnoreSyncEnd) {
            AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
            AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
        }
    }

private:
    std::mutex& mutex_;
};

}  // namespace nvmeofd::sim
