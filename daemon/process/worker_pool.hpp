#pragma once

#include <memory>

#include "core/clock.hpp"
#include "core/workers.hpp"

namespace nvmeofd::process {

/// As many threads as there are jobs running, and one to spare.
///
/// The worker that takes the spare's place starts the next. So a caller never creates a thread, and
/// workers run on the CPUs of whoever made the pool, not on a poller's.
class WorkerPool final : public Workers {
public:
    explicit WorkerPool(Duration idle_life = std::chrono::seconds(10));
    WorkerPool(const WorkerPool&) = delete;
    WorkerPool& operator=(const WorkerPool&) = delete;

    /// Does not wait: a worker may be stuck for ever. Each goes once it has no job left.
    ~WorkerPool() override;

    void run(Task job) override;

    size_t threads() const;

private:
    struct Shared;
    std::shared_ptr<Shared> shared_;
};

}  // namespace nvmeofd::process
