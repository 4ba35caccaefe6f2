#pragma once

#include <condition_variable>

#include "rpc/pool_report.hpp"
#include "volumes/catalog.hpp"
#include "volumes/pools/pool.hpp"

namespace nvmeofd::volumes {

/// Lets one thread at a time change a volume group, a folder or a Ceph pool.
///
/// It also locks a file, which the tools inherit. So after a SIGKILL, the next process waits for an
/// `lvcreate` that is still running, before it decides whether that volume exists.
class PoolLock {
public:
    /// Throws Error.
    explicit PoolLock(const std::filesystem::path& file);

    /// Throws `busy` after a long wait, or if too many wait already.
    void lock();
    void unlock();

    /// Whether one change has been going on for unusually long.
    bool is_stuck() const;
    const FileDescriptor& file() const { return file_; }

private:
    FileDescriptor file_;
    mutable std::mutex mutex_;
    std::condition_variable released_;
    std::optional<Time> held_since_;
    unsigned waiting_ = 0;
};

/// A configured pool, with its lock, its limits and its last measurement. Any thread may call it.
class ManagedPool : public std::enable_shared_from_this<ManagedPool> {
public:
    ManagedPool(config::Pool settings, PoolLock& lock, const Catalog& catalog);

    const config::Pool& settings() const { return settings_; }
    PoolLock& lock() const { return lock_; }

    /// Throws if `record` was made where the pool no longer is. Hold the lock while you use the result.
    Pool& holder_of(const Record& record) const;

    Space measure();

    /// Hold the lock. Measures the pool, and throws unless it is fit for more data.
    Space require_room();
    Space require_room_for_a_copy();

    /// Hold the lock. Throws unless the volumes may be `more` bytes larger together, and one may have `size`.
    void check_limit(const Space& space, uint64_t size, uint64_t more) const;
    void check_counts(const Catalog::Totals& more) const;

    /// Measures it on another thread, unless the figures are younger than `age`.
    void measure_soon(Duration age);

    /// Waits until the figures are from after `asked`, or until `deadline`.
    void await_measurement(Time asked, Time deadline);
    rpc::PoolReport report() const;

private:
    uint64_t limit_of(const Space& space) const;

    const config::Pool settings_;
    PoolLock& lock_;
    const Catalog& catalog_;
    const std::unique_ptr<Pool> pool_;

    mutable std::mutex mutex_;
    std::condition_variable measured_;
    std::optional<Space> space_;
    std::optional<std::string> failure_;
    Time measured_at_;  ///< when the last measurement began
    std::optional<Time> measuring_since_;
};

}  // namespace nvmeofd::volumes
