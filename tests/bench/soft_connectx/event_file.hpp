// The descriptors from which libibverbs reads completion events and asynchronous events.
#pragma once

#include "tests/bench/soft_connectx/common.hpp"

namespace bench::soft_connectx {

/// A pipe of records of one size, each starting with the library's handle of an object.
class EventFile {
public:
    explicit EventFile(size_t record_bytes);
    EventFile(const EventFile&) = delete;
    ~EventFile();

    /// The target's end, which the target closes.
    int descriptor() const { return theirs_; }

    void raise(uint64_t object, uint32_t type = 0);

    /// Takes back an object's unread events, as the kernel does when it is destroyed. Returns how many.
    uint32_t withdraw(uint64_t object);

private:
    size_t record_bytes_;
    int theirs_, reader_, writer_;
};

}  // namespace bench::soft_connectx
