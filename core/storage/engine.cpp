#include "core/storage/engine.hpp"

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/storage/ring.hpp"

namespace nvmeofd::storage {

std::string io_uring_obstacle() {
    try {
        const SystemClock clock;
        Poller poller(clock);
        const Ring ring(poller);
        return {};
    } catch (const Error& error) {
        return error.what();
    }
}

Engine::Engine(Poller& poller, Workers& workers, const EngineOptions& options)
    : poller_(poller), workers_(workers) {
    if (!options.use_io_uring) return;
    try {
        ring_ = std::make_unique<Ring>(poller);
        outstanding_in_ring_ = &ring_->outstanding();
        if (!options.io_thread_cpus.empty()) ring_->threads().use_cpus(options.io_thread_cpus);
    } catch (const Error& error) {
        log::warning(
            "{}; files and block devices are served by worker threads, which is slower. To use io_uring, "
            "run Linux 5.15 or later and allow it in kernel.io_uring_disabled and any seccomp profile",
            error.what());
    }
}

Engine::~Engine() = default;

MemoryKey Engine::register_memory(std::span<std::byte> memory) {
    MemoryKey key = ring_ ? ring_->register_memory(memory) : unregistered_memory;
    if (key == unregistered_memory) {
        for (key = ring_memory_keys; registered_.contains(key); ++key) {
            if (key == INT16_MAX) return unregistered_memory;
        }
    }
    registered_[key] = {++memory_changes_, memory};
    return key;
}

void Engine::unregister_memory(MemoryKey key) {
    if (is_in_ring(key)) ring_->unregister_memory(key);
    memory_changes_ += registered_.erase(key);
}

bool Engine::poll_ring() {
    return ring_->poll();
}

}  // namespace nvmeofd::storage
