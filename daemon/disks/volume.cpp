#include "daemon/disks/volume.hpp"

#include <algorithm>

#include "config/values.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "daemon/disks/record_file.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

constexpr Duration first_retry_pause = std::chrono::milliseconds(25);
constexpr Duration longest_retry_pause = std::chrono::seconds(1);

/// Longer, because each try takes hold of a disk that somebody may be working on.
constexpr Duration refusal_retry_pause = std::chrono::seconds(3);

/// Volumes that wait equally long wake the process together.
Time next_multiple(Time now, Duration period) {
    return now - now.time_since_epoch() % period + period;
}

bool is_same_namespace(const state::KnownDisk* stored, const state::KnownDisk& found) {
    return stored && stored->fingerprint == found.fingerprint && stored->identity == found.identity &&
           stored->block_size == found.block_size;
}

}  // namespace

std::string_view name_of(Condition condition) {
    constexpr std::array names{"online", "waiting", "disabled", "wrong_disk", "failed"};
    return names.at(static_cast<size_t>(condition));
}

struct Volume::Attempt {
    std::string place;
    storage::OpenOptions options;
    Result<storage::OpenedDisk> disk;
    std::optional<ImageState> image;
};

struct Volume::Prepared {
    storage::Geometry geometry;
    std::optional<target::NamespaceRecord> record;
};

Volume::Volume(const Services& services, Neighbours& neighbours, state::NamespaceId id,
               config::Namespace wanted)
    : services_(services), neighbours_(neighbours), id_(std::move(id)), wanted_(std::move(wanted)) {}

// Requests

void Volume::restart() {
    let_go();
    list_from_state();
    const bool disabled = services_.keeper.current().disabled.contains(id_);
    condition_ = disabled ? Condition::disabled : Condition::waiting;
    problem_ = disabled ? "disabled; `nvmeofctl enable` serves it again"
                        : fmt::format("waiting for {} to {}", disk_name(), held_ ? "close" : "open");
    begin_request();
}

void Volume::reopen() {
    if (flush_failed()) {
        forgiven_ = held_;
        if (state::KnownDisk* stored = known()) stored->flush_failed = false;
        services_.keeper.save();
    }
    restart();
}

void Volume::reconfigure(config::Namespace wanted) {
    const bool changed = wanted != wanted_;
    must_grow_ |= wanted.size != wanted_.size;
    wanted_ = std::move(wanted);

    if (condition_ != Condition::online) {
        // A reload is also the way to say "try again now".
        if (!changed && (!idle() || unsettled_since_)) return;
        let_go();
        begin_request();
    } else if (opened_read_only_ && !wanted_.read_only) {
        let_go();
        condition_ = Condition::waiting;
        problem_ = fmt::format("waiting for {} to reopen for writing", disk_name());
        begin_request();
    } else {
        listed_->location = state::location_of(wanted_);
        if (state::KnownDisk* stored = known()) stored->location = listed_->location;
        if (must_grow_) return begin_request();
        if (state::keeps_data(wanted_.type)) check();
    }
}

void Volume::check() {
    if (condition_ != Condition::online) return;
    note_flush_failure();
    due_ = {};
    advance();
}

void Volume::retire() {
    retired_ = true;
    let_go();
    begin_request();
}

void Volume::begin_request() {
    unsettled_since_ = services_.loop.now();
    due_ = {};
    retry_pause_ = {};
    advance();
}

void Volume::list_from_state() {
    const state::KnownDisk* stored = known();
    const state::KnownDisk* durable = services_.keeper.durable().find(id_);
    const bool listable = stored && durable && durable->identity == stored->identity && !stored->retired &&
                          !state::is_relabelled(wanted_, *stored);
    listed_ = listable ? std::optional(*stored) : std::nullopt;
    neighbours_.republish();
}

Time Volume::due() const {
    const bool stays_closed = retired_ || condition_ == Condition::disabled;
    return busy_ || stays_closed || (held_ && !disk_) ? Time::max() : due_;
}

void Volume::advance() {
    if (idle() && (retired_ || condition_ == Condition::disabled)) unsettled_since_.reset();
    if (due() <= services_.loop.now()) {
        if (disk_) {
            measure();
        } else if (neighbours_.is_still_closing(*this)) {
            problem_ = fmt::format("waiting for {} to close", disk_name());
            due_ = services_.loop.now() + longer_retry_pause(longest_retry_pause);
        } else {
            open();
        }
    }
    neighbours_.progressed(*this);
}

// From a path to a served disk

/// `then` is skipped if the disk has been let go meanwhile. Whatever either throws ends this try.
template <class Work, class Then>
void Volume::run_job(Work work, Then then) {
    busy_ = true;
    in_background(services_.workers, services_.loop, std::move(work),
                  [this, epoch = epoch_, then = std::move(then)](auto result) mutable {
                      busy_ = false;
                      try {
                          if (epoch == epoch_) then(result.take());
                      } catch (const std::exception& error) {
                          give_up(error);
                      }
                      advance();
                  });
}

void Volume::open() {
    if (state::keeps_data(wanted_.type) && !services_.keeper.directory()) {
        return give_up(Condition::failed,
                       "not served without a state directory: " + services_.keeper.problem());
    }
    const state::KnownDisk* stored = known();
    const bool expects_stored = stored && !state::accepts_another_disk(wanted_, stored);
    const storage::OpenOptions options{
        .read_only = wanted_.read_only,
        .block_size = wanted_.block_size.value_or(expects_stored ? stored->block_size
                                                                 : std::exchange(block_size_hint_, 0)),
        .create_size = may_create() ? wanted_.size.value_or(0) : 0};

    const auto attempt = [&backends = services_.backends, &gateway = neighbours_.gateway(), id = id_,
                          wanted = wanted_, options,
                          expected = expects_stored ? stored->fingerprint : std::string()] {
        std::optional<ImageState> image;
        auto disk = Result<storage::OpenedDisk>::of([&] {
            if (wanted.type != config::NamespaceType::rbd) return backends.open(id, wanted, options);
            OpenedImage opened = gateway.open(id, wanted, expected);
            image = std::move(opened.state);
            return std::move(opened.disk);
        });
        return Attempt{place_of(state::location_of(wanted)), options, std::move(disk), std::move(image)};
    };
    // Not run_job(): a disk that is no longer wanted still has to be closed on a worker.
    busy_ = true;
    in_background(services_.workers, services_.loop, attempt, [this, epoch = epoch_](Result<Attempt> result) {
        busy_ = false;
        const bool still_wanted = epoch == epoch_;
        try {
            Attempt outcome = result.take();
            if (still_wanted) {
                opened(std::move(outcome));
            } else {
                hold(outcome.disk.take().disk);
                let_go();
            }
        } catch (const std::exception& error) {
            if (still_wanted) give_up(error);
        }
        advance();
    });
}

void Volume::opened(Attempt attempt) {
    const Volume* holder = neighbours_.holder_of(attempt.place);
    const auto refuse_twice = [&] {
        give_up(Condition::waiting,
                fmt::format("{} is already exported as {}", disk_name(), holder->id().text()));
    };
    storage::OpenedDisk result;
    try {
        result = attempt.disk.take();
    } catch (const Error& error) {
        if (error.code() == EBUSY && holder) return refuse_twice();
        throw;
    }
    hold(std::move(result.disk));
    if (holder) return refuse_twice();

    if (result.created) log::info("{}: created {}", id_.text(), disk_name());
    place_ = std::move(attempt.place);
    fingerprint_ = std::move(result.fingerprint);
    geometry_ = result.geometry;
    access_ = std::move(result.access);
    image_ = std::move(attempt.image);
    opened_read_only_ = attempt.options.read_only;
    recognise(attempt.options.block_size);
}

void Volume::recognise(uint32_t opened_block_size) {
    state::KnownDisk* stored = known();
    const bool same = state::is_same_disk(wanted_, stored, fingerprint_);
    const Volume* owner = same ? nullptr : neighbours_.owner_of(fingerprint_.key);
    if (owner || (!same && !state::accepts_another_disk(wanted_, stored))) {
        std::string problem = fmt::format("{} leads to {}", disk_name(), fingerprint_.description);
        if (owner) problem += ", which belongs to " + owner->id().text();
        if (stored) problem += ", and not to " + stored->description;
        problem += image_ ? "; to serve this image, reload without the namespace, and then with it and "
                            "without the old identity"
                          : "; put the right disk back, correct the path, or run `nvmeofctl adopt`";
        return give_up(Condition::wrong_disk, problem);
    }

    const state::KnownDisk* seen = services_.keeper.current().find_disk(id_, fingerprint_.key);
    if (!state::is_same_disk(wanted_, seen, fingerprint_)) seen = nullptr;
    state::KnownDisk found = state::describe_disk(wanted_, seen, fingerprint_, geometry_, services_.random);
    if (image_) {
        if (!image_->label.block_size) return let_go();  // it was not acceptable yet when it was opened
        found.identity = image_->label.identity;
        found.block_size = image_->label.block_size;
    }
    if (!opened_block_size && found.block_size < geometry_.smallest_block) {
        // The known disk has turned up on a new path, and has to be opened for its own block size.
        block_size_hint_ = found.block_size;
        return let_go();
    }
    if (seen && geometry_.size < seen->size) {
        log::warning("{}: {} has shrunk from {} to {}, and what lay beyond is lost", id_.text(), disk_name(),
                     format_bytes(seen->size), format_bytes(geometry_.size));
    }
    prepare(found);
}

void Volume::prepare(const state::KnownDisk& found) {
    std::shared_ptr<RecordFile> file;
    if (services_.keeper.directory() && !image_) {
        file = std::make_shared<RecordFile>(services_.loop, services_.keeper, id_, found.identity);
    }
    store_ = image_ ? image_->store : file;
    must_grow_ = false;
    // The record is read only now that we hold the disk: until then, a predecessor could still change it.
    const auto work = [disk = disk_, file, size = wanted_.size, geometry = geometry_,
                       expected = found.has_record] {
        Prepared prepared{geometry, file ? file->load(expected) : std::nullopt};
        if (size > geometry.size) {
            disk->grow(*size);
            prepared.geometry = disk->measure();
        }
        return prepared;
    };
    run_job(work, [this, found](Prepared prepared) { remember(found, std::move(prepared)); });
}

void Volume::remember(state::KnownDisk found, Prepared prepared) {
    geometry_ = prepared.geometry;
    found.size = state::served_size(wanted_, geometry_.size, found.block_size);
    if (!found.size) throw Error("it holds less than one block", ENOENT);
    found.has_record = prepared.record.has_value();
    record_ = std::move(prepared.record).value_or(image_ ? image_->record : target::NamespaceRecord{});

    Keeper& keeper = services_.keeper;
    const state::KnownDisk* seen = keeper.current().find_disk(id_, found.fingerprint);
    found.flush_failed = seen && seen->flush_failed;
    const state::KnownDisk* stored = known();
    if (!stored || stored->identity != found.identity) {
        log::info("{}: {} gets the identity {}", id_.text(), disk_name(),
                  state::identifiers_of(found.identity).at(0));
    } else if (stored->fingerprint != found.fingerprint) {
        log::warning(
            "{}: {} has lost its contents but keeps its configured identity, so hosts cannot tell; unmount "
            "it on each",
            id_.text(), disk_name());
    }
    const bool changed = !stored || *stored != found;
    keeper.current().put(id_, found);
    if (is_same_namespace(keeper.durable().find(id_), found)) {
        if (changed) keeper.save();
        return serve(found);
    }

    busy_ = true;
    keeper.save([this, found, epoch = epoch_](const std::string& problem) {
        busy_ = false;
        if (epoch != epoch_) return advance();
        if (problem.empty() || !state::keeps_data(wanted_.type)) {
            serve(found);
        } else {
            give_up(Condition::failed, "not served until its identity is stored: " + problem);
        }
        advance();
    });
}

void Volume::serve(const state::KnownDisk& found) {
    listed_ = found;
    note_flush_failure();
    was_served_ = true;
    condition_ = Condition::online;
    problem_.clear();
    log::info("{}: {} {}, {} in blocks of {}", id_.text(), is_standby() ? "standing by for" : "serving",
              disk_name(), format_bytes(found.size), found.block_size);
    if (flush_failed()) log::error("{}: {}", id_.text(), flush_failure_advice);
    unsettled_since_.reset();
    retry_pause_ = {};
    due_ = next_check();
    neighbours_.republish();
}

// Watching it

Time Volume::next_check() const {
    if (!state::keeps_data(wanted_.type)) return Time::max();
    return next_multiple(services_.loop.now(), neighbours_.check_interval());
}

void Volume::measure() {
    due_ = next_check();
    const uint64_t size = std::exchange(must_grow_, false) ? wanted_.size.value_or(0) : 0;
    const auto work = [disk = disk_, size,
                       geometry = geometry_]() -> std::pair<storage::Geometry, std::string> {
        try {
            if (size) disk->grow(size);
            return {disk->measure(), {}};
        } catch (const Error& error) {
            if (error.code() == ENOENT) throw;
            return {geometry, error.what()};  // no reason to take a working disk from its hosts
        }
    };
    run_job(work, [this](const std::pair<storage::Geometry, std::string>& measured) {
        const auto& [geometry, problem] = measured;
        if (!problem.empty() && problem != measure_problem_) log::error("{}: {}", id_.text(), problem);
        measure_problem_ = problem;
        if (!must_grow_) unsettled_since_.reset();
        note_flush_failure();
        resize(geometry);
    });
}

void Volume::resize(const storage::Geometry& geometry) {
    const uint64_t size = state::served_size(wanted_, geometry.size, listed_->block_size);
    if (!size) throw Error("it holds less than one block", ENOENT);
    if (geometry == geometry_ && size == listed_->size) return;

    if (size > listed_->size) log::info("{} has grown to {}", id_.text(), format_bytes(size));
    if (size < listed_->size) log::warning("{} has shrunk to {}", id_.text(), format_bytes(size));
    geometry_ = geometry;
    listed_->size = size;
    if (state::KnownDisk* stored = known()) stored->size = size;
    services_.keeper.save();
    neighbours_.republish();
}

bool Volume::flush_failed() const {
    const state::KnownDisk* stored = known();
    return (listed_ && stored && stored->flush_failed) || (disk_ && disk_->flush_failed());
}

/// From the disk to the state, and back: a failure outlasts any reopening that nobody asked for.
void Volume::note_flush_failure() {
    if (!flush_failed()) return;
    disk_->mark_flush_failed();
    store_flush_failure();
}

void Volume::store_flush_failure() {
    state::KnownDisk* stored = services_.keeper.current().find_disk(id_, fingerprint_.key);
    if (!stored || std::exchange(stored->flush_failed, true)) return;
    services_.keeper.save();
    log::error("{}: {}", id_.text(), flush_failure_advice);
}

// Letting go

void Volume::hold(std::unique_ptr<storage::Disk> disk) {
    held_ = true;
    // The last owner may be a poller, so the deleter only hands the disk on.
    disk_ = {disk.release(),
             [this, &workers = services_.workers, &loop = services_.loop](storage::Disk* released) {
                 auto close = [last = std::unique_ptr<storage::Disk>(released), sync = was_served_] {
                     if (sync) last->sync();
                     return !last->flush_failed();
                 };
                 in_background(workers, loop, std::move(close),
                               [this](Result<bool> flushed) { closed(std::move(flushed)); });
             }};
}

void Volume::let_go() {
    ++epoch_;
    if (condition_ == Condition::online) neighbours_.republish();
    if (disk_ && disk_->flush_failed() && !forgiven_) store_flush_failure();
    store_.reset();
    disk_.reset();
}

void Volume::closed(Result<bool> flushed) {
    bool lost_writes = true;
    try {
        lost_writes = !flushed.take();
    } catch (const std::exception& error) {
        log::error("{}: writes that no host had flushed may be lost: {}", id_.text(), error.what());
    }
    if (!std::exchange(forgiven_, false) && lost_writes) store_flush_failure();
    held_ = false;
    was_served_ = false;
    advance();
}

void Volume::give_up(const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    const int code = ours ? ours->code() : 0;
    if (code != ENOENT && code != EBUSY) return give_up(Condition::failed, error.what());

    std::string problem = fmt::format("waiting for {}: {}", disk_name(), error.what());
    if (code == ENOENT && wanted_.size && !may_create()) {
        problem +=
            " (it was served before, so it is not created again; if it is gone for good, make a new one and "
            "run `nvmeofctl adopt`)";
    }
    give_up(Condition::waiting, problem);
}

void Volume::give_up(Condition condition, const std::string& problem) {
    let_go();
    if (problem != problem_) {
        if (condition == Condition::waiting) log::warning("{}: {}", id_.text(), problem);
        if (condition != Condition::waiting) log::error("{} is offline: {}", id_.text(), problem);
    }
    condition_ = condition;
    problem_ = problem;
    unsettled_since_.reset();

    const Duration longest =
        std::max(neighbours_.check_interval(),
                 condition == Condition::waiting ? longest_retry_pause : refusal_retry_pause);
    const Duration pause = condition == Condition::waiting ? longer_retry_pause(longest) : longest;
    const Time now = services_.loop.now();
    due_ = pause == longest ? next_multiple(now, longest) : now + pause;
}

Duration Volume::longer_retry_pause(Duration longest) {
    return retry_pause_ = std::clamp(2 * retry_pause_, first_retry_pause, longest);
}

std::optional<target::NamespaceSettings> Volume::settings() const {
    if (!listed_) return std::nullopt;
    target::NamespaceSettings settings{
        .nsid = id_.nsid, .identity = listed_->identity, .block_size = listed_->block_size};
    if (state::is_same_disk(wanted_, &*listed_, fingerprint_)) settings.geometry = geometry_;
    settings.geometry.size = listed_->size;
    settings.standby = is_standby();
    if (condition_ == Condition::online && !settings.standby) {
        settings.disk = disk_;
        settings.record = record_;
        settings.store = store_;
    }
    return settings;
}

std::string Volume::disk_name() const {
    const std::string location = state::location_of(wanted_);
    return location.empty() ? fmt::format("a {} disk", config::keyword(wanted_.type)) : printable(location);
}

bool Volume::may_create() const {
    return state::may_create(wanted_, services_.keeper.current(), id_);
}

state::KnownDisk* Volume::known() const {
    const auto found = services_.keeper.current().disks.find(id_);
    return found == services_.keeper.current().disks.end() ? nullptr : &found->second;
}

}  // namespace nvmeofd::disks
