#include "daemon/disks/backing_disk.hpp"

#include <algorithm>

#include "config/values.hpp"
#include "core/error.hpp"
#include "core/storage/fingerprint.hpp"
#include "core/text.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

constexpr Duration first_retry_pause = std::chrono::milliseconds(25);
constexpr Duration longest_retry_pause = std::chrono::seconds(1);

/// For a refused disk. It is longer because each try opens a disk that an administrator may be using.
constexpr Duration refusal_retry_pause = std::chrono::seconds(3);

/// Each try resets an SSD of the type "nvme" and shuts it down, so the pauses between those double up to
/// this.
constexpr Duration longest_ssd_retry_pause = std::chrono::minutes(5);

/// Rounds up to a multiple of `period`, so that disks with the same period share one wake-up.
Time next_multiple(Time now, Duration period) {
    return now - now.time_since_epoch() % period + period;
}

}  // namespace

std::string_view name_of(Condition condition) {
    constexpr std::array names{"online", "waiting", "disabled", "wrong_disk", "failed"};
    return names.at(static_cast<size_t>(condition));
}

struct BackingDisk::Measured {
    std::string location;
    storage::Geometry geometry;
    std::string problem;
    std::string place;
    std::optional<storage::Fingerprint> fingerprint;  ///< only if it is derived from the path
};

BackingDisk::BackingDisk(const Services& services, Manager& manager, NamespaceId id, config::Namespace wanted)
    : services_(services), manager_(manager), id_(std::move(id)), wanted_(std::move(wanted)) {}

// The state

void BackingDisk::enter(DiskState next) {
    NVMEOFD_ASSERT(is_transition(state_, next));
    state_ = std::move(next);
}

const OpenDisk* BackingDisk::open_disk() const {
    if (const auto* identifying = std::get_if<Identifying>(&state_)) return identifying;
    if (const auto* saving = std::get_if<Saving>(&state_)) return saving;
    return std::get_if<Online>(&state_);
}

void BackingDisk::end_job(const std::function<void()>& then) {
    job_pending_ = false;
    try {
        if (!is_in<Closing>(state_)) then();
    } catch (const std::exception& error) {
        give_up(error);
    }
    advance();
}

// Requests

void BackingDisk::restart() {
    close();
    list_from_state();
    const auto* closing = std::get_if<Closing>(&state_);
    const bool disabled = current_state().disabled.contains(id_);
    offline_condition_ = disabled ? Condition::disabled : Condition::waiting;
    problem_ = disabled ? "disabled; `nvmeofctl enable` serves it again"
                        : fmt::format("waiting for {} to {}", disk_name(),
                                      closing && closing->holds_disk ? "close" : "open");
    begin_request();
}

void BackingDisk::reopen() {
    if (flush_failed()) {
        close(/*ignore_flush_failure=*/true);
        if (const KnownDisk* stored = known()) {
            const bool was_opened = state::is_entry_of(*stored, fingerprint_);
            state::set_failed_flush(current_state(),
                                    was_opened ? fingerprint_ : storage::Fingerprint{stored->fingerprint},
                                    false);
        }
        services_.state_store.save();
    }
    restart();
}

void BackingDisk::reconfigure(config::Namespace wanted) {
    const bool changed = wanted != wanted_;
    const bool resized = wanted.size != wanted_.size;
    wanted_ = std::move(wanted);

    auto* online = std::get_if<Online>(&state_);
    if (!online) {
        // A reload is also the way to say "try again now".
        if (!changed && (!idle() || unsettled_since_)) return;
        close();
        begin_request();
    } else if (online->read_only && !wanted_.read_only) {
        close();
        problem_ = fmt::format("waiting for {} to reopen for writing", disk_name());
        begin_request();
    } else {
        online->must_grow |= resized;
        online->relocated |= listed_->location != location_of(wanted_);
        listed_->location = location_of(wanted_);
        if (KnownDisk* stored = known()) stored->location = listed_->location;
        if (online->must_grow || online->relocated) return begin_request();
        if (state::keeps_data(wanted_.type)) check();
    }
}

void BackingDisk::check() {
    if (!is_online()) return;
    note_flush_failure();
    due_ = {};
    advance();
}

void BackingDisk::retire() {
    retired_ = true;
    close();
    begin_request();
}

void BackingDisk::begin_request() {
    unsettled_since_ = services_.loop.now();
    due_ = {};
    retry_pause_ = {};
    advance();
}

void BackingDisk::list_from_state() {
    const KnownDisk* stored = known();
    const KnownDisk* durable = services_.state_store.durable().find(id_);
    const bool listable = stored && durable && durable->identity == stored->identity && !stored->retired &&
                          !state::is_relabelled(wanted_, *stored);
    listed_ = listable ? std::optional(*stored) : std::nullopt;
    manager_.republish(id_);
}

Time BackingDisk::due() const {
    return job_pending_ || stays_closed() || is_in<Closing>(state_) ? Time::max() : due_;
}

void BackingDisk::advance() {
    const auto* closing = std::get_if<Closing>(&state_);
    if (closing && !closing->holds_disk && !job_pending_) enter(Closed{});
    if (idle() && stays_closed()) unsettled_since_.reset();
    if (due() <= services_.loop.now()) {
        if (is_online()) {
            measure();
        } else if (manager_.is_still_closing(*this)) {
            problem_ = fmt::format("waiting for {} to close", disk_name());
            due_ = services_.loop.now() + longer_retry_pause(longest_retry_pause);
        } else {
            open();
        }
    }
    manager_.progressed(*this);
}

// Periodic checks

Time BackingDisk::next_check() const {
    if (!state::keeps_data(wanted_.type)) return Time::max();
    return next_multiple(services_.loop.now(), manager_.check_interval());
}

void BackingDisk::measure() {
    auto& online = std::get<Online>(state_);
    due_ = next_check();
    const uint64_t size = std::exchange(online.must_grow, false) ? wanted_.size.value_or(0) : 0;
    const bool has_new_key = online.relocated && storage::is_path_based(fingerprint_);
    const auto work = [disk = online.disk, size, has_new_key, location = location_of(wanted_),
                       geometry = geometry_] {
        Measured measured{.location = location, .geometry = geometry};
        try {
            if (size) disk->grow(size);
            measured.geometry = disk->measure();
            if (has_new_key) measured.fingerprint = storage::fingerprint_at(location);
        } catch (const Error& error) {
            if (error.code() == ENOENT) throw;
            measured.problem = error.what();  // the disk still works, so it stays online
        }
        measured.place = place_of(location);
        return measured;
    };
    run_job(work, [this](const Measured& measured) { note_measurement(measured); });
}

void BackingDisk::note_measurement(const Measured& measured) {
    auto& online = std::get<Online>(state_);
    const std::string& problem = measured.problem;
    if (!problem.empty() && problem != online.measure_problem) log::error("{}: {}", id_.text(), problem);
    online.measure_problem = problem;
    if (measured.location == location_of(wanted_)) {
        online.relocated = false;
        note_path(measured);
    }
    if (!online.must_grow && !online.relocated) unsettled_since_.reset();
    note_flush_failure();
    resize(measured.geometry);
    if (online.store && online.store->is_in_doubt())
        give_up(Condition::failed, "a change to its reservations could be neither stored nor undone");
}

/// Warns if the path no longer leads to the open disk. It stays online, but a restart would not find it.
void BackingDisk::note_path(const Measured& measured) {
    std::string problem;
    if (measured.place != place_) {
        problem = fmt::format(
            "{} no longer leads to {}, which is served only for as long as it stays open; give it that name "
            "again, or correct the path and reload",
            disk_name(), fingerprint_.description);
        if (problem != problem_) log::warning("{}: {}", id_.text(), problem);
    } else if (KnownDisk* stored = known(); stored && measured.fingerprint) {
        fingerprint_ = *measured.fingerprint;
        state::set_fingerprint(*stored, fingerprint_);
        state::set_fingerprint(*listed_, fingerprint_);
        services_.state_store.save();
    }
    problem_ = problem;
}

void BackingDisk::resize(const storage::Geometry& geometry) {
    const uint64_t size = state::served_size(wanted_, geometry.size, listed_->block_size);
    if (!size) throw Error("it holds less than one block", ENOENT);
    if (geometry == geometry_ && size == listed_->size) return;

    if (size > listed_->size) log::info("{} has grown to {}", id_.text(), format_bytes(size));
    if (size < listed_->size) log::warning("{} has shrunk to {}", id_.text(), format_bytes(size));
    geometry_ = geometry;
    listed_->size = size;
    if (KnownDisk* stored = known()) stored->size = size;
    services_.state_store.save();
    manager_.republish(id_);
}

bool BackingDisk::flush_failed() const {
    const KnownDisk* stored = known();
    return (listed_ && stored && stored->flush_failed) || (is_open() && open_disk()->disk->flush_failed());
}

/// Stores the flush-failed flag and restores it on open, so that only an administrator clears it.
void BackingDisk::note_flush_failure() {
    if (!flush_failed()) return;
    open_disk()->disk->mark_flush_failed();
    store_flush_failure();
}

void BackingDisk::store_flush_failure() {
    if (!state::set_failed_flush(current_state(), fingerprint_, true)) return;
    services_.state_store.save();
    log::error("{}: {}", id_.text(), flush_failure_advice);
}

// Closing

std::shared_ptr<storage::Disk> BackingDisk::share(std::unique_ptr<storage::Disk> disk) {
    return {disk.release(), Closer{.owner = this, .services = services_, .needs_sync = false}};
}

void BackingDisk::Closer::operator()(storage::Disk* released) const {
    services.workers.run([owner = owner, &loop = services.loop, sync = needs_sync,
                          last = std::unique_ptr<storage::Disk>(released)]() mutable {
        auto flushed = Result<bool>::of([&] {
            if (sync) last->sync();
            return !last->flush_failed();
        });
        // Posted before the close, so that the next open finds a failed flush in the state.
        loop.post([owner, flushed = std::move(flushed)]() mutable { owner->synced(std::move(flushed)); });
        last.reset();
        loop.post([owner] { owner->closed(); });
    });
}

/// The caller must call advance() afterwards.
void BackingDisk::close(bool ignore_flush_failure) {
    if (idle()) return;
    if (is_online()) manager_.republish(id_);
    if (is_open() && open_disk()->disk->flush_failed() && !ignore_flush_failure) store_flush_failure();
    if (!is_in<Closing>(state_)) enter(Closing{.holds_disk = is_open()});
    std::get<Closing>(state_).ignores_flush_failure |= ignore_flush_failure;
}

void BackingDisk::synced(Result<bool> flushed) {
    bool lost_writes = true;
    try {
        lost_writes = !flushed.take();
    } catch (const std::exception& error) {
        log::error("{}: writes that no host had flushed may be lost: {}", id_.text(), error.what());
    }
    if (lost_writes && !std::get<Closing>(state_).ignores_flush_failure) store_flush_failure();
}

void BackingDisk::closed() {
    std::get<Closing>(state_).holds_disk = false;
    advance();
}

void BackingDisk::give_up(const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    const int code = ours ? ours->code() : 0;
    found_busy_ = code == EBUSY;
    if (code != ENOENT && code != EBUSY) return give_up(Condition::failed, error.what());

    std::string problem = fmt::format("waiting for {}: {}", disk_name(), error.what());
    if (code == ENOENT && wanted_.size && !may_create()) {
        problem +=
            fmt::format(" (it was served before, so it is not created again; if it is gone for good, {})",
                        known() ? "make a new one and run `nvmeofctl adopt`"
                                : "run `nvmeofctl unexport`, and export it anew");
    }
    give_up(Condition::waiting, problem);
}

void BackingDisk::give_up(Condition condition, const std::string& problem) {
    close();
    if (problem != problem_) {
        if (condition == Condition::waiting) log::warning("{}: {}", id_.text(), problem);
        if (condition != Condition::waiting) log::error("{} is offline: {}", id_.text(), problem);
    }
    offline_condition_ = condition;
    problem_ = problem;
    unsettled_since_.reset();

    const Time now = services_.loop.now();
    if (condition != Condition::waiting && wanted_.type == config::NamespaceType::nvme) {
        retry_pause_ = std::clamp(2 * retry_pause_, refusal_retry_pause, longest_ssd_retry_pause);
        due_ = now + retry_pause_;
        return;
    }
    const Duration longest =
        std::max(manager_.check_interval(),
                 condition == Condition::waiting ? longest_retry_pause : refusal_retry_pause);
    const Duration pause = condition == Condition::waiting ? longer_retry_pause(longest) : longest;
    due_ = pause == longest ? next_multiple(now, longest) : now + pause;
}

Duration BackingDisk::longer_retry_pause(Duration longest) {
    return retry_pause_ = std::clamp(2 * retry_pause_, first_retry_pause, longest);
}

std::optional<target::NamespaceSettings> BackingDisk::settings() const {
    if (!listed_) return std::nullopt;
    target::NamespaceSettings settings{
        .nsid = id_.nsid, .identity = listed_->identity, .block_size = listed_->block_size};
    if (state::is_same_disk(wanted_, &*listed_, fingerprint_)) settings.geometry = geometry_;
    settings.geometry.size = listed_->size;
    settings.standby = is_standby();
    if (const auto* online = std::get_if<Online>(&state_); online && !online->standby) {
        settings.disk = online->disk;
        settings.record = online->record;
        settings.store = online->store;
    }
    return settings;
}

std::string BackingDisk::disk_name() const {
    const std::string location = location_of(wanted_);
    return location.empty() ? fmt::format("a {} disk", config::keyword(wanted_.type)) : printable(location);
}

bool BackingDisk::may_create() const {
    return state::may_create(wanted_, current_state(), id_);
}

KnownDisk* BackingDisk::known() const {
    const auto found = current_state().disks.find(id_);
    return found == current_state().disks.end() ? nullptr : &found->second;
}

}  // namespace nvmeofd::disks
