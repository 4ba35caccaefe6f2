#pragma once

#include <memory>

#include "core/storage/engine.hpp"
#include "core/storage/ring.hpp"

namespace nvmeofd::storage {

/// Starts one busy disk's transfers on a worker that has an io_uring of its own, a whole turn's at a time.
/// The poller's ring would hand them to the kernel's threads one by one. If starting blocks, only this disk
/// waits.
///
/// It belongs to the poller's thread, and is destroyed with nothing in flight.
class BatchThread final : private Source {
public:
    /// Results go to `client`, on the poller's thread. Throws Error.
    BatchThread(Engine& engine, Ring::Client& client, int descriptor, bool writes_through);
    ~BatchThread() override;

    /// Uses io.scratch.
    void submit(Io& io) { submitted_.push(io); }

    /// How many batches have been handed over.
    uint64_t batches() const { return batches_; }

private:
    class Worker;

    bool poll() override;
    void arm() override {}

    Poller& poller_;
    std::shared_ptr<Worker> worker_;
    Fifo<Io> submitted_;
    uint64_t batches_ = 0;
};

}  // namespace nvmeofd::storage
