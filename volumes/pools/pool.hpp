#pragma once

#include <memory>

#include "config/model.hpp"
#include "core/file_descriptor.hpp"

namespace nvmeofd::volumes {

struct Space {
    uint64_t size = 0;
    uint64_t used = 0;
    uint64_t unit = MiB;  ///< every disk's size is a multiple of it
    std::optional<uint64_t> metadata_percent;
    bool can_copy = true;
    std::optional<std::string> unfit;  ///< why a new disk could show old data, or lose new data
    std::optional<std::string> warning;
};

/// Makes disks in one place. A snapshot is a disk too, which is never served. Every call blocks, perhaps for
/// ever, and throws Error. A change is durable when it returns. Only measure() may run beside another call.
class Pool {
public:
    virtual ~Pool() = default;

    /// `has_disks` says that some were made here, so that a pool which shows no trace of them is an error.
    virtual Space measure(bool has_disks) = 0;

    /// Leaves that trace. It is called before a disk is recorded.
    virtual void prepare() {}

    /// Nothing only if it certainly does not exist.
    virtual std::optional<uint64_t> size_of(const std::string& disk) = 0;

    /// It reads as zeroes.
    virtual void create(const std::string& disk, uint64_t size) = 0;

    /// Fixes the copy's contents, while hosts' writes wait. It shares the data, so it is quick.
    virtual void copy(const std::string& source, const std::string& disk) = 0;

    /// The rest, which hosts need not wait for. Either disk can then be removed without the other.
    virtual void finish_copy(const std::string& /*source*/, const std::string& /*disk*/) {}

    /// Makes a disk available to the daemon, now and after a boot.
    virtual void activate(const std::string& /*disk*/) {}

    /// `size` is more than it has.
    virtual void grow(const std::string& disk, uint64_t size) = 0;

    /// Also removes what an interrupted create() or copy() from `source` has left.
    virtual void remove(const std::string& disk, const std::string& source) = 0;
};

/// The tools that change it hold `lock` open: see run_tool(). That has to outlive the pool.
std::unique_ptr<Pool> make_pool(const config::Pool& settings, const FileDescriptor& lock);

/// Pools with the same one cannot be changed at the same time. LVM locks a whole volume group.
std::string lock_name_of(const config::Pool& settings);

std::unique_ptr<Pool> make_directory_pool(const config::Pool& settings);
std::unique_ptr<Pool> make_lvm_thin_pool(const config::Pool& settings, const FileDescriptor& lock);
std::unique_ptr<Pool> make_rbd_pool(const config::Pool& settings, const FileDescriptor& lock);

}  // namespace nvmeofd::volumes
