// The steps of BackingDisk from opening a disk to serving it.
#include "core/error.hpp"
#include "core/text.hpp"
#include "daemon/disks/backing_disk.hpp"
#include "daemon/disks/record_file.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

/// An upgrade of the fingerprint need not be stored first: the next start would make it again.
bool is_same_namespace(const KnownDisk* stored, const KnownDisk& found) {
    return stored && stored->identity == found.identity && stored->block_size == found.block_size &&
           (stored->fingerprint == found.fingerprint ||
            (!found.earlier_fingerprint.empty() && stored->fingerprint == found.earlier_fingerprint));
}

}  // namespace

struct BackingDisk::Attempt {
    std::string place;
    storage::OpenOptions options;
    Result<Backend::Opened> opened;
};

struct BackingDisk::Prepared {
    storage::Geometry geometry;
    StoredRecord::Loaded loaded;
};

void BackingDisk::open() {
    if (state::keeps_data(wanted_.type) && !services_.state_store.directory()) {
        return give_up(Condition::failed,
                       "not served without a state directory: " + services_.state_store.problem());
    }
    const KnownDisk* stored = known();
    const bool expects_stored = stored && !state::accepts_another_disk(wanted_, stored);
    const storage::OpenOptions options{
        .read_only = wanted_.read_only,
        .block_size = wanted_.block_size.value_or(expects_stored ? stored->block_size
                                                                 : std::exchange(block_size_hint_, 0)),
        .create_size = may_create() ? wanted_.size.value_or(0) : 0};

    const Backend::Request request{id_, wanted_, options, expects_stored ? stored->fingerprint : ""};
    const auto attempt = [&backend = services_.backends.of(wanted_.type), request] {
        auto result = Result<Backend::Opened>::of([&] { return backend.open(request); });
        return Attempt{place_of(location_of(request.wanted)), request.options, std::move(result)};
    };
    enter(Opening{});
    // Not run_job(): a disk that is no longer wanted still has to be closed on a worker.
    job_pending_ = true;
    in_background(services_.workers, services_.loop, attempt, [this](Result<Attempt> result) {
        if (is_in<Closing>(state_) && result.succeeded()) close_unwanted(result.take());
        end_job([&] { opened(result.take()); });
    });
}

void BackingDisk::close_unwanted(Attempt attempt) {
    if (!attempt.opened.succeeded()) return;
    std::get<Closing>(state_).holds_disk = true;
    share(attempt.opened.take().disk.disk).reset();
}

void BackingDisk::opened(Attempt attempt) {
    const BackingDisk* holder = manager_.holder_of(attempt.place);
    const auto refuse_duplicate = [&] {
        const bool expects_stored = !state::accepts_another_disk(wanted_, known());
        if (expects_stored && refuse_if_wrong(holder->fingerprint())) return;
        give_up(Condition::waiting,
                fmt::format("{} is already exported as {}", disk_name(), holder->id().text()));
    };
    Backend::Opened result;
    try {
        result = attempt.opened.take();
    } catch (const Error& error) {
        if (error.code() == EBUSY && holder) return refuse_duplicate();
        throw;
    }
    enter(Identifying{{.disk = share(std::move(result.disk.disk)),
                       .store = std::move(result.store),
                       .read_only = attempt.options.read_only,
                       .standby = result.standby}});
    if (holder) return refuse_duplicate();

    if (result.disk.created) log_creation();
    place_ = std::move(attempt.place);
    fingerprint_ = std::move(result.disk.fingerprint);
    geometry_ = result.disk.geometry;
    access_ = std::move(result.disk.access);
    identify(attempt.options.block_size, result.label);
}

void BackingDisk::log_creation() const {
    log::info("{}: created {}", id_.text(), disk_name());
    const std::optional<target::Identity> given = state::configured_identity(wanted_);
    // Where the state knows of earlier contents, log_identity() says that they are lost.
    if (!given || (known() && known()->identity == state::expected_identity(wanted_, known()))) return;
    log::warning(
        "{}: {} is blank, and is served under the configured identity {}. A host that has seen other "
        "contents under it cannot tell; {}",
        id_.text(), disk_name(), state::identifiers_of(*given).at(0),
        state::keeps_data(wanted_.type)
            ? "take \"size\" out now that the file exists, so that it is never created again"
            : "leave the identity out, so that it ends with the contents");
}

bool BackingDisk::refuse_if_wrong(const storage::Fingerprint& found) {
    const KnownDisk* stored = known();
    if (state::is_same_disk(wanted_, stored, found)) return false;
    const BackingDisk* owner = manager_.owner_of(found);
    if (!owner && state::accepts_another_disk(wanted_, stored)) return false;

    std::string problem = fmt::format("{} leads to {}", disk_name(), found.description);
    if (owner) problem += ", which belongs to " + owner->id().text();
    if (stored) problem += ", and not to " + stored->description;
    problem.append("; ").append(services_.backends.of(wanted_.type).wrong_disk_remedy());
    give_up(Condition::wrong_disk, problem);
    return true;
}

void BackingDisk::identify(uint32_t opened_block_size, const std::optional<state::Label>& label) {
    state::upgrade_fingerprints(current_state(), id_, wanted_, fingerprint_, geometry_.size);
    if (refuse_if_wrong(fingerprint_)) return;

    const KnownDisk* seen = current_state().find_disk(id_, fingerprint_.key);
    if (!state::is_same_disk(wanted_, seen, fingerprint_)) seen = nullptr;
    KnownDisk found = state::describe_disk(wanted_, seen, fingerprint_, geometry_, services_.random);
    if (label) {
        found.identity = label->identity;
        found.block_size = label->block_size;
    } else if (open_disk()->standby) {
        return close();  // the backend expected another disk and did not claim this one
    }
    if (!opened_block_size && found.block_size < geometry_.smallest_block) {
        // The known disk has turned up on a new path, and has to be opened for its own block size.
        block_size_hint_ = found.block_size;
        return close();
    }
    if (seen && geometry_.size < seen->size) {
        log::warning("{}: {} has shrunk from {} to {}, and what lay beyond is lost", id_.text(), disk_name(),
                     format_bytes(seen->size), format_bytes(geometry_.size));
    }
    prepare(found);
}

void BackingDisk::prepare(const KnownDisk& found) {
    auto& open = std::get<Identifying>(state_);
    if (!open.store && !open.standby && services_.state_store.directory()) {
        open.store = std::make_shared<RecordFile>(services_.loop, services_.state_store, found.identity,
                                                  [&manager = manager_, id = id_] { manager.check(id); });
    }
    const auto work = [disk = open.disk, store = open.store, size = wanted_.size, geometry = geometry_,
                       expected = found.has_record] {
        Prepared prepared{geometry, store ? store->load(expected) : StoredRecord::Loaded{}};
        if (size > geometry.size) {
            disk->grow(*size);
            prepared.geometry = disk->measure();
        }
        return prepared;
    };
    run_job(work, [this, found](Prepared prepared) { store_identity(found, std::move(prepared)); });
}

void BackingDisk::store_identity(KnownDisk found, Prepared prepared) {
    // Another namespace may have reached the same disk meanwhile, by another device.
    if (refuse_if_wrong(fingerprint_)) return;
    geometry_ = prepared.geometry;
    found.size = state::served_size(wanted_, geometry_.size, found.block_size);
    if (!found.size) throw Error("it holds less than one block", ENOENT);
    found.has_record = prepared.loaded.has_file;
    OpenDisk& open = std::get<Identifying>(state_);
    open.record = std::move(prepared.loaded.record);

    StateStore& state_store = services_.state_store;
    found.flush_failed = state::has_failed_flush(state_store.current(), fingerprint_);
    log_identity(found);
    const bool changed = !known() || *known() != found;
    state_store.current().put(id_, found);
    state_store.current().disabled_locations.erase(id_);
    if (const KnownDisk* durable = state_store.durable().find(id_); is_same_namespace(durable, found)) {
        if (changed || *durable != found) state_store.save();
        return serve(found, std::move(open));
    }

    enter(Saving{std::move(open)});
    job_pending_ = true;
    state_store.save([this, found](const std::string& problem) { end_job([&] { saved(found, problem); }); });
}

void BackingDisk::saved(const KnownDisk& found, const std::string& problem) {
    if (!state::keeps_data(wanted_.type) ||
        (problem.empty() && is_same_namespace(services_.state_store.durable().find(id_), found))) {
        serve(found, std::move(std::get<Saving>(state_)));
    } else if (problem.empty()) {
        close();  // an `adopt` that failed has taken the entry back, so start again
    } else {
        give_up(Condition::failed, "not served until its identity is stored: " + problem);
    }
}

void BackingDisk::log_identity(const KnownDisk& found) const {
    const KnownDisk* stored = known();
    if (!stored || stored->identity != found.identity) {
        log::info("{}: {} gets the identity {}", id_.text(), disk_name(),
                  state::identifiers_of(found.identity).at(0));
    } else if (stored->fingerprint != found.fingerprint) {
        log::warning(
            "{}: {} has lost its contents but keeps its configured identity, so hosts cannot tell; unmount "
            "it on each",
            id_.text(), disk_name());
    }
}

void BackingDisk::serve(const KnownDisk& found, OpenDisk open) {
    std::get_deleter<Closer>(open.disk)->needs_sync = true;
    enter(Online{std::move(open)});
    listed_ = found;
    note_flush_failure();
    offline_condition_ = Condition::waiting;  // for when it next closes
    problem_.clear();
    found_busy_ = false;
    log::info("{}: {} {}, {} in blocks of {}", id_.text(), is_standby() ? "standing by for" : "serving",
              disk_name(), format_bytes(found.size), found.block_size);
    if (flush_failed()) log::error("{}: {}", id_.text(), flush_failure_advice);
    unsettled_since_.reset();
    retry_pause_ = {};
    due_ = next_check();
    manager_.republish(id_);
}

}  // namespace nvmeofd::disks
