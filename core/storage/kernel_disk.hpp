#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "core/file_descriptor.hpp"
#include "core/storage/disk.hpp"

namespace nvmeofd::storage {

/// What files and block devices share: a descriptor, the blocking form of every operation, and
/// flushing. Functions that return int give an errno value, or 0.
class KernelDisk : public Disk {
public:
    enum class Kind {
        block_device,
        file,
        memory_file,  ///< on tmpfs, where there is no storage to wait for
    };

    /// What is found out about a disk once, when it is opened.
    struct Traits {
        Kind kind;
        bool plain = false;
        bool submission_may_block = false;
        bool discard_zeroes = false;
        bool has_poll_queues = false;
    };

    std::unique_ptr<Channel> attach(Engine& engine) final;
    void sync() final;

    Kind kind() const { return traits_.kind; }
    const std::string& path() const { return path_; }
    int descriptor() const { return descriptor_.get(); }
    bool read_only() const { return read_only_; }
    bool direct() const { return direct_.load(std::memory_order_relaxed); }

    /// Whether the kernel only passes a transfer on, as far as can be told. Other disks may have it
    /// copy, compress or encrypt on the thread that starts one.
    bool plain() const { return traits_.plain; }

    /// Whether starting a transfer can block, though the kernel is asked not to.
    bool submission_may_block() const { return traits_.submission_may_block; }

    bool has_poll_queues() const { return traits_.has_poll_queues; }

    /// See Geometry::discard_zeroes.
    bool discard_zeroes() const { return traits_.discard_zeroes; }

    /// Whether a write can be made durable by itself (FUA). On a file that runs an fsync inside the
    /// kernel, which could swallow the error that a concurrent flush has to report.
    bool writes_through() const { return kind() == Kind::block_device; }

    /// The size that the kernel knows at this moment, or 0 if it will not say. It does not block.
    virtual uint64_t present_size() const = 0;

    /// Performs any operation but a flush, and blocks. A write is made durable only if writes_through().
    int perform(const Io& io);

    /// The number of the next flush to begin, which covers every write completed so far.
    uint64_t flush_ticket() const { return flushes_begun_.load() + 1; }

    /// Blocks until the ticket's flush has ended. Many tickets, from any poller, share one.
    int flush(uint64_t ticket);

protected:
    KernelDisk(Traits traits, std::string path, FileDescriptor descriptor);

    /// Throws the error with which measure() reports that this disk has gone.
    [[noreturn]] void throw_gone(std::string_view how) const;

    /// Where discard_zeroes(), the range reads as zeroes if this succeeds.
    virtual int discard(uint64_t offset, uint64_t length) = 0;

private:
    int attempt(const Io& io);
    int release(const Io& io);
    bool give_up_direct();

    const Traits traits_;
    const std::string path_;
    const FileDescriptor descriptor_;
    const bool read_only_;
    std::atomic<bool> direct_;

    std::mutex flush_mutex_;
    std::atomic<uint64_t> flushes_begun_ = 0;  ///< with the mutex held, all of them have ended too
};

/// Throws the Error that open.hpp describes for a path that cannot be examined or opened.
[[noreturn]] void throw_cannot_open(const std::string& path, int code);

}  // namespace nvmeofd::storage
