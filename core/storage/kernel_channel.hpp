#pragma once

#include <optional>

#include "core/storage/batch_thread.hpp"
#include "core/storage/kernel_disk.hpp"
#include "core/storage/ring.hpp"
#include "core/storage/work_queue.hpp"

namespace nvmeofd::storage {

/// A channel to a file or block device. Reads and writes use io_uring. Workers do the other operations, and
/// retry the transfers that io_uring did not complete.
class KernelChannel final : public Channel, private Ring::Client {
public:
    KernelChannel(KernelDisk& disk, Engine& engine);

    void submit(Io& io) override;

private:
    bool in_memory() const { return disk_.kind() == KernelDisk::Kind::memory_file; }
    WorkQueue make_work_queue(unsigned width);
    [[gnu::noinline]] void route(Io& io);
    void write(Io& io);
    bool file_still_holds(const Io& io);
    void judge_load();
    bool is_judged() const;
    bool is_worth_polling(const Io& io) const;
    bool is_worth_batching();
    void end_batches_if_unused();
    void transfer(Io& io);
    void transfer_without_ring(Io& io);
    void transferred(Io& io, int result) override;
    [[gnu::noinline]] void transferred_otherwise(Io& io, int result);
    void finish(Io& io, int error);
    void flush(Io& io);

    KernelDisk& disk_;
    Engine& engine_;
    Ring* const ring_;

    unsigned in_ring_ = 0;
    Fifo<Io> waiting_for_ring_;

    const bool may_poll_;
    bool busy_ = false;
    bool very_busy_ = false;
    unsigned completed_ = 0;  ///< since the load was last judged
    Time judged_until_;

    bool may_batch_;
    bool batched_lately_ = false;
    std::optional<BatchThread> batches_;
    Timer batches_check_;

    uint64_t file_size_ = 0;
    std::pair<uint64_t, uint64_t>
        file_size_batch_;  ///< of the ring and the thread, for which file_size_ was read

    WorkQueue transfers_;
    WorkQueue buffered_writes_;
    WorkQueue range_operations_;
    WorkQueue flushes_;
};

}  // namespace nvmeofd::storage
