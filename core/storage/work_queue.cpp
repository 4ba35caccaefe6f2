#include "core/storage/work_queue.hpp"

#include <mutex>

namespace nvmeofd::storage {

struct WorkQueue::Shared : std::enable_shared_from_this<Shared> {
    Shared(Poller& owner, unsigned width) : poller(owner), free_slots(width) {}

    void work() {
        std::unique_lock lock(mutex);
        while (!waiting.empty()) {
            Io& io = waiting.pop();
            lock.unlock();
            io.error = static_cast<int16_t>(perform(io));
            lock.lock();
            // Posted under the lock, while `io` is still in flight and so the poller still exists.
            if (performed.empty()) poller.post([self = shared_from_this()] { self->deliver(); });
            performed.push(io);
        }
        ++free_slots;
    }

    void deliver() {
        std::unique_lock lock(mutex);
        Io* following = performed.take_all();
        lock.unlock();
        while (following) {
            Io& io = *std::exchange(following, following->next);
            finish(io, io.error);
        }
    }

    Poller& poller;
    std::function<int(Io&)> perform;
    std::function<void(Io&, int)> finish;

    std::mutex mutex;  ///< never held across a call that can block on storage
    unsigned free_slots;
    Fifo<Io> waiting;
    Fifo<Io> performed;
};

WorkQueue::WorkQueue(Engine& engine, unsigned width, std::function<int(Io&)> perform,
                     std::function<void(Io&, int)> finish)
    : workers_(engine.workers()), shared_(std::make_shared<Shared>(engine.poller(), width)) {
    shared_->perform = std::move(perform);
    shared_->finish = std::move(finish);
}

void WorkQueue::push(Io& io) {
    {
        const std::lock_guard lock(shared_->mutex);
        shared_->waiting.push(io);
        if (shared_->free_slots == 0) return;
        --shared_->free_slots;
    }
    workers_.run([shared = shared_] { shared->work(); });
}

}  // namespace nvmeofd::storage
