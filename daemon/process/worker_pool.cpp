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

    /// The caller has counted it as free.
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
            job = {};  // what it owns may block as it goes, or bring more jobs
            lock.lock();
            ++free;
            --running;
        }
        --free;
    }

    bool wait_for_job(std::unique_lock<std::mutex>& lock) {
        std::condition_variable bell;
        while (jobs.empty() && !closing) {
            sleepers.push_back(&bell);
            const bool expired = bell.wait_for(lock, idle_life) == std::cv_status::timeout;
            std::erase(sleepers, &bell);
            if (expired && free > 1) break;
        }
        return !jobs.empty();
    }

    /// The one that slept last, so that after a burst the others stay idle and retire.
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
            if (complaints.allows(SystemClock().now())) {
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
    log::RateLimit complaints{1};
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
