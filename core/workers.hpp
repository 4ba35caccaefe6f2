#pragma once

#include "core/task.hpp"

namespace nvmeofd {

/// Runs what can block or is slow, away from the caller's thread and in no particular order.
///
/// A blocked job never holds up another, so each user bounds how many jobs it has outstanding.
/// Any thread may call it; a job reports back through its owner's mailbox.
class Workers {
public:
    virtual ~Workers() = default;
    virtual void run(Task job) = 0;
};

}  // namespace nvmeofd
