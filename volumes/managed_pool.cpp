#include "volumes/managed_pool.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <thread>

#include "config/values.hpp"
#include "core/text.hpp"
#include "rpc/refusal.hpp"

namespace nvmeofd::volumes {
namespace {

using Kind = rpc::Refusal::Kind;

/// Each holds a thread and a connection, which other pools need too.
constexpr unsigned most_waiting = 128;
constexpr std::chrono::seconds longest_wait(240);
constexpr std::chrono::seconds hung_after(60);

/// Each volume is a subsystem, and one client must not take them all.
constexpr uint64_t most_volumes = 4096;
constexpr uint64_t most_snapshots = 16384;
constexpr uint64_t full_metadata_percent = 95;

Time now() {
    return SystemClock().now();
}

/// The last of the space is left to the volumes that exist.
std::optional<std::string> why_full(const Space& space) {
    const uint64_t reserve = std::min<uint64_t>(space.size / 50, GiB);
    if (space.used + reserve >= space.size)
        return fmt::format("it is full: {} of {} are used", format_bytes(space.used),
                           format_bytes(space.size));
    if (space.metadata_percent >= full_metadata_percent)
        return fmt::format("it is full: {}% of its metadata space is used", *space.metadata_percent);
    return std::nullopt;
}

}  // namespace

PoolLock::PoolLock(const std::filesystem::path& file)
    : file_(open(file.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600)) {
    if (!file_) throw_errno("cannot open " + printable(file.native()));
}

void PoolLock::lock() {
    std::unique_lock lock(mutex_);
    ++waiting_;
    const bool is_free = released_.wait_for(lock, waiting_ > most_waiting ? Duration::zero() : longest_wait,
                                            [this] { return !held_since_; });
    --waiting_;
    if (!is_free)
        throw rpc::Refusal(Kind::busy, "the pool is busy with other operations, or one of them hangs");
    held_since_ = now();
    lock.unlock();
    // Once this process has the file's lock, it keeps it, and this returns at once.
    if (TEMP_FAILURE_RETRY(flock(file_.get(), LOCK_EX)) == 0) return;
    const int code = errno;
    unlock();
    throw_errno("cannot lock the pool", code);
}

void PoolLock::unlock() {
    const std::lock_guard lock(mutex_);
    held_since_.reset();
    released_.notify_one();
}

bool PoolLock::is_stuck() const {
    const std::lock_guard lock(mutex_);
    return held_since_ && now() - *held_since_ > hung_after;
}

ManagedPool::ManagedPool(config::Pool settings, PoolLock& lock, const Catalog& catalog)
    : settings_(std::move(settings)),
      lock_(lock),
      catalog_(catalog),
      pool_(make_pool(settings_, lock.file())) {}

Pool& ManagedPool::holder_of(const Record& record) const {
    if (record.location == settings_.location()) return *pool_;
    throw Error(fmt::format("{} was made in {}, and its pool is now {}; change the pool back",
                            record.name.text(), printable(record.location), printable(settings_.location())));
}

Space ManagedPool::measure() {
    const Time began = now();
    const auto store = [&](std::optional<Space> space, std::optional<std::string> failure) {
        const std::lock_guard lock(mutex_);
        if (began < measured_at_) return;
        std::tie(space_, failure_, measured_at_) = std::tuple(std::move(space), std::move(failure), began);
        measured_.notify_all();
    };
    try {
        const Catalog::Totals totals = catalog_.totals(settings_.name);
        Space space = pool_->measure(totals.volumes + totals.snapshots != 0);
        store(space, std::nullopt);
        return space;
    } catch (const std::exception& error) {
        store(std::nullopt, error.what());
        throw;
    }
}

Space ManagedPool::require_room() {
    if (const std::optional<std::string> damage = catalog_.damage()) throw Error(*damage);
    Space space = measure();
    const std::string pool = "pool " + quote(settings_.name) + ": ";
    if (space.unfit) throw Error(pool + *space.unfit);
    if (const auto reason = why_full(space)) throw rpc::Refusal(Kind::pool_full, pool + *reason);
    return space;
}

Space ManagedPool::require_room_for_a_copy() {
    Space space = require_room();
    if (space.can_copy) return space;
    throw rpc::Refusal(
        Kind::unsupported,
        fmt::format("pool {} cannot make snapshots or clones, as its filesystem has no reflinks; XFS "
                    "and Btrfs have them",
                    quote(settings_.name)));
}

uint64_t ManagedPool::limit_of(const Space& space) const {
    const double limit = static_cast<double>(space.size) * settings_.max_provisioned_percent / 100;
    return static_cast<uint64_t>(std::min(limit, 0x1p62));
}

void ManagedPool::check_limit(const Space& space, uint64_t size, uint64_t more) const {
    const uint64_t limit = limit_of(space);
    const uint64_t provisioned = catalog_.totals(settings_.name).provisioned;
    if (size <= limit && provisioned + more <= limit) return;
    throw rpc::Refusal(
        size > limit ? Kind::out_of_range : Kind::pool_full,
        fmt::format(
            R"(pool {} has no room for {} more: its volumes have {}, and "max_provisioned_percent" allows {})",
            quote(settings_.name), format_bytes(more), format_bytes(provisioned), format_bytes(limit)));
}

void ManagedPool::check_counts(const Catalog::Totals& more) const {
    const Catalog::Totals totals = catalog_.totals(settings_.name);
    if (totals.volumes + more.volumes <= most_volumes && totals.snapshots + more.snapshots <= most_snapshots)
        return;
    throw rpc::Refusal(
        Kind::pool_full,
        fmt::format("pool {} has {} volumes and {} snapshots, and the limits are {} and {}",
                    quote(settings_.name), totals.volumes, totals.snapshots, most_volumes, most_snapshots));
}

void ManagedPool::measure_soon(Duration age) {
    const std::lock_guard lock(mutex_);
    if (measuring_since_ || ((space_ || failure_) && now() - measured_at_ < age)) return;
    std::thread([self = shared_from_this()] {
        try {
            self->measure();
        } catch (const std::exception& error) {
            log::debug("pool {}: {}", quote(self->settings_.name), error.what());  // report() has it
        }
        const std::lock_guard ending(self->mutex_);
        self->measuring_since_.reset();
        self->measured_.notify_all();
    }).detach();
    measuring_since_ = now();
}

void ManagedPool::await_measurement(Time asked, Time deadline) {
    // One that was under way may have begun too early, and another has to follow it.
    for (;;) {
        std::unique_lock lock(mutex_);
        const auto is_fresh = [&] { return measured_at_ >= asked; };
        if (!measured_.wait_until(lock, deadline, [&] { return is_fresh() || !measuring_since_; }) ||
            is_fresh())
            return;
        lock.unlock();
        measure_soon(Duration::zero());
    }
}

rpc::PoolReport ManagedPool::report() const {
    const Catalog::Totals totals = catalog_.totals(settings_.name);
    rpc::PoolReport report{.name = settings_.name,
                           .type = std::string(config::keyword(settings_.type)),
                           .volumes = totals.volumes,
                           .snapshots = totals.snapshots,
                           .provisioned = totals.provisioned,
                           .problem = catalog_.damage()};
    const auto note = [&](const std::optional<std::string>& problem) {
        if (!report.problem) report.problem = problem;
    };
    const std::lock_guard lock(mutex_);
    note(failure_);
    if (lock_.is_stuck() || (measuring_since_ && now() - *measuring_since_ > hung_after))
        note(fmt::format("an operation on it has been running for over {} s", hung_after.count()));
    if (!space_) return report;
    report.size = space_->size;
    report.used = space_->used;
    report.max_provisioned = limit_of(*space_);
    report.metadata_percent = space_->metadata_percent;
    report.can_snapshot = space_->can_copy;
    report.warning = space_->warning;
    note(space_->unfit);
    note(why_full(*space_));
    return report;
}

}  // namespace nvmeofd::volumes
