#pragma once

#include "core/storage/kernel_disk.hpp"
#include "core/storage/lane.hpp"
#include "core/storage/ring.hpp"

namespace nvmeofd::storage {

/// A poller's way to a file or block device. Reads and writes take the ring. Workers do the rest,
/// and do over, with care, any transfer that the ring left unfinished.
class KernelChannel final : public Channel, private Ring::Client {
public:
    KernelChannel(KernelDisk& disk, Engine& engine);

    void submit(Io& io) override;

private:
    bool in_memory() const { return disk_.kind() == KernelDisk::Kind::memory_file; }
    Lane make_lane(unsigned width);
    void write(Io& io);
    bool file_still_holds(const Io& io);
    void transfer(Io& io);
    void transfer_without_ring(Io& io);
    void transferred(Io& io, int result) override;
    void finish(Io& io, int error);
    void flush(Io& io);

    KernelDisk& disk_;
    Engine& engine_;
    Ring* const ring_;

    unsigned in_ring_ = 0;
    Fifo<Io> waiting_for_ring_;

    uint64_t file_size_ = 0;
    uint64_t file_size_batch_ = 0;  ///< the ring's batch for which file_size_ was read

    Lane transfers_;
    Lane buffered_writes_;
    Lane range_operations_;
    Lane flushes_;
};

}  // namespace nvmeofd::storage
