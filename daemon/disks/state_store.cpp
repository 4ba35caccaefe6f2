#include "daemon/disks/state_store.hpp"

#include "core/log.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::disks {
namespace {

constexpr auto save_retry_pause = std::chrono::seconds(2);

/// Delays the scan for unused records, so that all writes of one reload need only one.
constexpr auto deletion_delay = std::chrono::milliseconds(500);

}  // namespace

struct StateStore::Write {
    std::shared_ptr<state::State> snapshot;  ///< the worker reads it
    std::vector<Saved> waiting;
};

StateStore::StateStore(Loop& loop, Workers& workers, state::Directory directory, state::State loaded)
    : loop_(loop),
      workers_(workers),
      directory_(std::move(directory)),
      records_(std::make_shared<Records>(*directory_)),
      current_(std::move(loaded)),
      durable_(std::make_shared<state::State>(current_)) {}

StateStore::StateStore(Loop& loop, Workers& workers, std::string problem)
    : loop_(loop),
      workers_(workers),
      durable_(std::make_shared<state::State>()),
      problem_(std::move(problem)) {}

void StateStore::save(Saved saved) {
    waiting_.push_back(std::move(saved));
    if (!std::exchange(busy_, true)) loop_.post([this] { write(); });
}

void StateStore::verify() {
    must_write_ = true;
    save();
}

void StateStore::write() {
    std::vector<Saved> waiting = std::exchange(waiting_, {});
    if (!directory_ || stuck_ || (!must_write_ && current_ == *durable_)) return finish(waiting, problem_);

    const auto write = std::make_shared<Write>(Write{std::exchange(spare_, nullptr), std::move(waiting)});
    if (!write->snapshot) write->snapshot = std::make_shared<state::State>();
    write->snapshot->catch_up_with(current_);
    const auto cancellation = std::make_shared<state::Cancellation>();
    loop_.after(state::write_timeout, [this, unfinished = std::weak_ptr(write), cancellation] {
        if (const auto stuck = unfinished.lock(); stuck && cancellation->cancel()) give_up(*stuck);
    });
    const auto store = [directory = *directory_, snapshot = write->snapshot, encoder = encoder_,
                        cancellation] {
        directory.save(*snapshot, *encoder, cancellation.get());
        return true;
    };
    in_background(workers_, loop_, store, [this, write, cancellation](Result<bool> stored) {
        cancellation->complete();  // a write that has failed must not be given up as well
        std::string problem;
        try {
            stored.take();
        } catch (const std::exception& error) {
            problem = fmt::format("{}; make room in the state directory, or make it writable", error.what());
        }
        written(*write, problem);
    });
}

void StateStore::written(const Write& write, const std::string& problem) {
    if (std::exchange(stuck_, false)) return save();
    // A write that failed may have replaced the file all the same: see state::WriteInDoubt.
    must_write_ = !problem.empty();
    if (problem.empty()) {
        spare_ = std::exchange(durable_, write.snapshot);
        // Or the small change that follows a large one would pay for copying that.
        if (spare_->disks.size() + 1 < durable_->disks.size()) spare_->catch_up_with(*durable_);
        plan_deletion();
    }
    finish(write.waiting, problem);
}

void StateStore::give_up(const Write& write) {
    stuck_ = must_write_ = true;
    finish(write.waiting, state::hung_directory_text(directory_->path()));
}

void StateStore::finish(const std::vector<Saved>& waiting, const std::string& problem) {
    if (problem != problem_) {
        problem_ = problem;
        if (problem.empty()) log::info("the state directory can be written again");
        if (!problem.empty()) log::error("{}", problem);
    }
    if (must_write_ && !stuck_ && !std::exchange(retry_planned_, true)) {
        loop_.after(save_retry_pause, [this] {
            retry_planned_ = false;
            save();
        });
    }
    for (const Saved& saved : waiting) {
        if (saved) saved(problem);
    }
    busy_ = !waiting_.empty();
    if (busy_) loop_.post([this] { write(); });
}

void StateStore::set_configured_identifiers(std::function<std::set<std::string>()> identifiers) {
    configured_ = std::move(identifiers);
    plan_deletion();
}

void StateStore::plan_deletion() {
    if (!directory_ || !configured_ || std::exchange(deletion_planned_, true)) return;
    loop_.after(deletion_delay, [this] {
        deletion_planned_ = false;
        if (!stuck_) delete_unnamed_records();
    });
}

void StateStore::delete_unnamed_records() {
    const auto list = [directory = *directory_] { return directory.record_names(); };
    // The choice is made here, as identities come and go while a worker reads the directory.
    in_background(workers_, loop_, list, [this](Result<std::vector<std::string>> names) {
        for (const std::string& name : unnamed(names.take())) records_->remove(name, workers_);
    });
}

std::vector<std::string> StateStore::unnamed(const std::vector<std::string>& names) const {
    std::set<std::string> left(names.begin(), names.end());
    const auto keep = [&](const state::KnownDisk& disk) {
        if (left.empty()) return;
        for (const std::string& identifier : state::identifiers_of(disk.identity)) left.erase(identifier);
    };
    current_.for_each_disk(keep);
    durable_->for_each_disk(keep);
    if (left.empty()) return {};
    for (const std::string& identifier : configured_()) left.erase(identifier);
    return {left.begin(), left.end()};
}

}  // namespace nvmeofd::disks
