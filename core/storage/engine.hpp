#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/fifo.hpp"
#include "core/poller.hpp"
#include "core/storage/io.hpp"
#include "core/workers.hpp"

namespace nvmeofd::storage {

class Ring;

struct EngineOptions {
    /// Without io_uring, or where the kernel refuses it, files and block devices use workers.
    bool use_io_uring = true;
    std::vector<unsigned> io_thread_cpus;  ///< empty for the default: see KernelThreads
};

/// Why this process cannot use io_uring, or nothing if it can.
std::string io_uring_obstacle();

/// A poller's side of all its disks: it owns the io_uring, and collects finished operations.
/// It may be built and destroyed on another thread while the poller is not running.
class Engine {
public:
    Engine(Poller& poller, Workers& workers, const EngineOptions& options = {});
    ~Engine();

    Poller& poller() const { return poller_; }
    Workers& workers() const { return workers_; }

    /// For backends. Null where io_uring is not in use.
    Ring* ring() const { return ring_.get(); }

    /// Lets disks pin `memory` once, and not for each transfer. It consists of whole pages.
    MemoryKey register_memory(std::span<std::byte> memory);
    void unregister_memory(MemoryKey key);

    struct Registration {
        uint64_t number = 0;  ///< unlike a key, it is never used again
        std::span<std::byte> memory;
    };

    /// For backends that pin memory themselves. They look again when memory_changes() has moved on.
    const std::map<MemoryKey, Registration>& registered() const { return registered_; }
    uint64_t memory_changes() const { return memory_changes_; }

    /// Hands the rest of this turn's operations to the kernel and takes its completions, in at most one
    /// system call for each ring. Returns whether there were any of either, or finished() holds any. A
    /// completion wakes a sleeping poller.
    bool poll() { return (*outstanding_in_ring_ && poll_ring()) || !finished_.empty(); }

    /// For backends, on the poller's thread.
    void complete(Io& io, Outcome outcome) {
        io.outcome = outcome;
        finished_.push(io);
    }

    /// For the submitter to consume, after poll().
    Fifo<Io>& finished() { return finished_; }

private:
    static constexpr size_t none = 0;

    bool poll_ring();

    Poller& poller_;
    Workers& workers_;
    Fifo<Io> finished_;
    std::unique_ptr<Ring> ring_;
    const size_t* outstanding_in_ring_ = &none;  ///< so that poll() is inline without liburing's header
    std::map<MemoryKey, Registration> registered_;
    uint64_t memory_changes_ = 0;
};

}  // namespace nvmeofd::storage
