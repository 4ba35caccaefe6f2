#include "daemon/disks/keeper.hpp"

#include "core/log.hpp"

namespace nvmeofd::disks {
namespace {

constexpr auto save_retry_pause = std::chrono::seconds(2);

}  // namespace

Keeper::Keeper(Loop& loop, Workers& workers, state::Directory directory, state::State loaded)
    : loop_(loop),
      workers_(workers),
      directory_(std::move(directory)),
      current_(std::move(loaded)),
      durable_(std::make_shared<state::State>(current_)) {}

Keeper::Keeper(Loop& loop, Workers& workers, std::string problem)
    : loop_(loop),
      workers_(workers),
      durable_(std::make_shared<state::State>()),
      problem_(std::move(problem)) {}

void Keeper::save(Saved saved) {
    waiting_.push_back(std::move(saved));
    if (!std::exchange(busy_, true)) loop_.post([this] { write(); });
}

void Keeper::verify() {
    must_write_ = true;
    save();
}

void Keeper::write() {
    std::vector<Saved> waiting = std::exchange(waiting_, {});
    if (!directory_ || (!must_write_ && current_ == *durable_)) return finish(waiting, problem_);

    auto snapshot = std::make_shared<const state::State>(current_);
    const auto store = [directory = *directory_, snapshot] {
        directory.save(*snapshot);
        return snapshot;
    };
    in_background(workers_, loop_, store, [this, waiting = std::move(waiting)](auto stored) {
        std::string problem;
        try {
            durable_ = stored.take();
        } catch (const std::exception& error) {
            problem = fmt::format("{}; make room in the state directory, or make it writable", error.what());
        }
        // A write that failed late may have replaced the file all the same.
        must_write_ = !problem.empty();
        finish(waiting, problem);
    });
}

void Keeper::finish(const std::vector<Saved>& waiting, const std::string& problem) {
    if (problem != problem_) {
        problem_ = problem;
        if (problem.empty()) log::info("the state directory can be written again");
        if (!problem.empty()) log::error("{}", problem);
    }
    if (must_write_ && !std::exchange(retry_planned_, true)) {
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

}  // namespace nvmeofd::disks
