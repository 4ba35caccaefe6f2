#pragma once

#include <functional>
#include <memory>

#include "core/storage/engine.hpp"

namespace nvmeofd::storage {

/// Runs one channel's blocking operations on workers, at most `width` at a time, so that a hung disk
/// holds no more threads than that. A worker stays for as long as operations are waiting.
/// It belongs to the engine's thread, and is destroyed with nothing in flight.
class WorkQueue {
public:
    /// `perform` runs on a worker and returns an errno value, or 0. `finish` then gets that value on
    /// the engine's thread.
    WorkQueue(Engine& engine, unsigned width, std::function<int(Io&)> perform,
              std::function<void(Io&, int)> finish);

    void push(Io& io);

private:
    struct Shared;

    Workers& workers_;
    std::shared_ptr<Shared> shared_;  ///< a worker may still use it after the work queue is destroyed
};

}  // namespace nvmeofd::storage
