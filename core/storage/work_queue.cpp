#include "core/storage/lane.hpp"

#include <mutex>

namespace nvmeofd::storage {

struct Lane::Shared : std::enable_shared_from_this<Shared> {
    Shared(Poller& owner, unsigned width) : poller(owner), vacancies(width) {}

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
        ++vacancies;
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
    unsigned vacancies;
    Fifo<Io> waiting;
    Fifo<Io> performed;
};

Lane::Lane(Engine& engine, unsigned width, std::function<int(Io&)> perform,
           std::function<void(Io&, int)> finish)
    : workers_(engine.workers()), shared_(std::make_shared<Shared>(engine.poller(), width)) {
    shared_->perform = std::move(perform);
    shared_->finish = std::move(finish);
}

void Lane::push(Io& io) {
    {
        const std::lock_guard lock(shared_->mutex);
        shared_->waiting.push(io);
        if (shared_->vacancies == 0) return;
        --shared_->vacancies;
    }
    workers_.run([shared = shared_] { shared->work(); });
}

}  // namespace nvmeofd::storage
