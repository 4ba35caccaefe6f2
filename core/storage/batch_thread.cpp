#include "core/storage/batch_thread.hpp"

#include <optional>

#include "core/error.hpp"
#include "core/log.hpp"

namespace nvmeofd::storage {
namespace {

/// The poller answers one batch while the worker starts the next. It is also the block layer's own batch.
constexpr unsigned largest_batch = 32;

uint64_t& saved_result(Io& io) {
    return io.scratch[1];
}

/// The worker's ring has no registered memory.
uint64_t& saved_key(Io& io) {
    return io.scratch[2];
}

}  // namespace

class BatchThread::Worker final : private Source, private Ring::Client {
public:
    Worker(Poller& home, Ring::Client& owner, int descriptor, bool writes_through)
        : Client(descriptor, /*may_block=*/false, writes_through), home_(home), owner_(owner) {}

    /// The ring is made and closed here, as the kernel ties its transfers to the thread.
    void run() {
        try {
            ring_.emplace(poller_);
        } catch (const Error& error) {
            log::debug("{}", error.what());
        }
        poller_.add(*this);
        poller_.run();
        ring_.reset();
    }

    void start(Io* chain) {
        poller_.post([this, chain] {
            for (Io* next = chain; next;) waiting_.push(*std::exchange(next, next->next));
        });
    }

    void stop() { poller_.stop(); }

private:
    void transferred(Io& io, int result) override {
        io.memory = static_cast<MemoryKey>(saved_key(io));
        saved_result(io) = result;
        ended_.push(io);
    }

    bool poll() override {
        for (unsigned room = largest_batch; room && !waiting_.empty(); --room) {
            Io& io = waiting_.pop();
            saved_key(io) = static_cast<uint16_t>(std::exchange(io.memory, unregistered_memory));
            ring_ ? ring_->submit(io, *this) : transferred(io, -EAGAIN);
        }
        const bool worked = ring_ && !ring_->idle() && ring_->poll();
        if (ended_.empty()) return worked;
        home_.post([&owner = owner_, chain = ended_.take_all()] {
            for (Io* next = chain; next;) {
                Io& io = *std::exchange(next, next->next);
                owner.transferred(io, static_cast<int>(saved_result(io)));
            }
        });
        return true;
    }

    void arm() override {}

    Poller& home_;
    Ring::Client& owner_;
    SystemClock clock_;
    Poller poller_{clock_};
    std::optional<Ring> ring_;
    Fifo<Io> waiting_;
    Fifo<Io> ended_;
};

BatchThread::BatchThread(Engine& engine, Ring::Client& client, int descriptor, bool writes_through)
    : poller_(engine.poller()),
      worker_(std::make_shared<Worker>(poller_, client, descriptor, writes_through)) {
    engine.workers().run([worker = worker_] { worker->run(); });
    poller_.add(*this);
}

BatchThread::~BatchThread() {
    poller_.remove(*this);
    worker_->stop();
}

bool BatchThread::poll() {
    if (submitted_.empty()) return false;
    ++batches_;
    worker_->start(submitted_.take_all());
    return true;
}

}  // namespace nvmeofd::storage
