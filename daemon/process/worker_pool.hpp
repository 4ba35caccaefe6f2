#pragma once

#include <memory>

#include "core/clock.hpp"
#include "core/workers.hpp"

namespace nvmeofd::process {

/// As many threads as there are jobs running, and one to spare.
///
/// The last idle worker starts a new thread before it runs a job. So a caller never creates a thread, and
/// workers inherit the CPU affinity of the pool's creator, not a poller's.
class WorkerPool final : public Workers {
public:
    explicit WorkerPool(Duration idle_life = std::chrono::seconds(10));
    WorkerPool(const WorkerPool&) = delete;
    WorkerPool& operator=(const WorkerPool&) = delete;

    /// Does not wait, as a worker may be stuck for ever. Each worker exits once no job is left.
    ~WorkerPool() override;

    void run(Task job) override;

    size_t threads() const;

private:
    struct Shared;
    std::shared_ptr<Shared> shared_;
};

}  // namespace nvmeofd::process
