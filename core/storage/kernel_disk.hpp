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

    std::unique_ptr<Channel> attach(Engine& engine) final;
    void sync() final;

    Kind kind() const { return kind_; }
    const std::string& path() const { return path_; }
    int descriptor() const { return descriptor_.get(); }
    bool read_only() const { return read_only_; }
    bool direct() const { return direct_.load(std::memory_order_relaxed); }

    /// Whether the kernel only passes a transfer on, as far as can be told. Other disks may have it
    /// copy, compress or encrypt on the thread that starts one.
    bool plain() const { return plain_; }

    /// Whether a write can be made durable by itself (FUA). On a file that runs an fsync inside the
    /// kernel, which could swallow the error that a concurrent flush has to report.
    bool writes_through() const { return kind_ == Kind::block_device; }

    /// The size that the kernel knows at this moment, or 0 if it will not say. It does not block.
    virtual uint64_t present_size() const = 0;

    /// Does anything but a flush, and blocks. Only where writes_through() is a write left durable.
    int perform(const Io& io);

    /// Stands for the first flush to begin after this call, which covers every write completed so far.
    uint64_t flush_ticket() const { return flushes_begun_.load() + 1; }

    /// Blocks until the ticket's flush has ended. Many tickets, from any poller, share one.
    int flush(uint64_t ticket);

protected:
    KernelDisk(Kind kind, std::string path, FileDescriptor descriptor, bool plain);

    /// Throws the error with which measure() reports that this disk is no longer at its path.
    [[noreturn]] void throw_gone(std::string_view how) const;

    virtual int discard(uint64_t offset, uint64_t length) = 0;

private:
    int attempt(const Io& io);
    bool give_up_direct();

    const Kind kind_;
    const std::string path_;
    const FileDescriptor descriptor_;
    const bool plain_;
    const bool read_only_;
    std::atomic<bool> direct_;

    std::mutex flush_mutex_;
    std::atomic<uint64_t> flushes_begun_ = 0;  ///< with the mutex held, all of them have ended too
};

/// Throws the Error, with its remedy and the code that open.hpp promises, for a path that cannot be
/// examined or opened.
[[noreturn]] void throw_cannot_open(const std::string& path, int code);

}  // namespace nvmeofd::storage
