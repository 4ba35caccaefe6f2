#include "daemon/process/worker_pool.hpp"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "core/log.hpp"

namespace nvmeofd::process {

struct WorkerPool::Shared : std::enable_shared_from_this<Shared> {
    explicit Shared(Duration life) : idle_life(life) {}

    /// The caller has already counted the new thread in `free`.
    void start_thread() {
        std::thread([self = shared_from_this()] { self->work(); }).detach();
    }

    void work() {
        pthread_setname_np(pthread_self(), "worker");
        std::unique_lock lock(mutex);
        while (wait_for_job(lock)) {
            Task job = std::move(jobs.front());
            jobs.pop_front();
            ++running;
            const bool was_spare = free == 1;
            if (!was_spare) --free;
            lock.unlock();
            if (was_spare) replace_spare();
            job();
            job = {};  // outside the lock: its destructor may block, or queue more jobs
            lock.lock();
            ++free;
            --running;
        }
        --free;
    }

    bool wait_for_job(std::unique_lock<std::mutex>& lock) {
        std::condition_variable wakeup;
        while (jobs.empty() && !closing) {
            sleepers.push_back(&wakeup);
            const bool expired = wakeup.wait_for(lock, idle_life) == std::cv_status::timeout;
            std::erase(sleepers, &wakeup);
            if (expired && free > 1) break;
        }
        return !jobs.empty();
    }

    /// Wakes the worker that went to sleep last, so that after a burst the others time out and exit.
    void wake_one() {
        if (sleepers.empty()) return;
        sleepers.back()->notify_one();
        sleepers.pop_back();
    }

    void replace_spare() {
        try {
            start_thread();
        } catch (const std::system_error& error) {
            const std::lock_guard lock(mutex);
            --free;
            if (log_limit.allows(SystemClock().now())) {
                log::error(
                    "cannot start a worker thread, so one slow disk may delay others: {}; raise TasksMax "
                    "or the limit on processes",
                    error.what());
            }
        }
    }

    const Duration idle_life;
    std::mutex mutex;
    std::vector<std::condition_variable*> sleepers;
    std::deque<Task> jobs;
    size_t free = 1;  ///< threads without a job, one that is starting included
    size_t running = 0;
    bool closing = false;
    log::RateLimit log_limit{1};
};

WorkerPool::WorkerPool(Duration idle_life) : shared_(std::make_shared<Shared>(idle_life)) {
    shared_->start_thread();
}

WorkerPool::~WorkerPool() {
    const std::lock_guard lock(shared_->mutex);
    shared_->closing = true;
    while (!shared_->sleepers.empty()) shared_->wake_one();
}

void WorkerPool::run(Task job) {
    const std::lock_guard lock(shared_->mutex);
    shared_->jobs.push_back(std::move(job));
    shared_->wake_one();
}

size_t WorkerPool::threads() const {
    const std::lock_guard lock(shared_->mutex);
    return shared_->free + shared_->running;
}

}  // namespace nvmeofd::process
