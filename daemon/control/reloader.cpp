#include "daemon/control/reloader.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "daemon/control/health.hpp"
#include "daemon/control/independence.hpp"
#include "daemon/control/losses.hpp"

namespace nvmeofd::control {
namespace {

/// At least. Each takes two syncs, and a restore may have thousands.
constexpr size_t files_written_in_a_second = 20;

/// The edits were never written, so a place in them would send the administrator to the wrong file.
Refusal without_places_in(const std::vector<FileEdit>& edits, const Refusal& refusal) {
    std::vector<std::string> mistakes = refusal.details();
    for (std::string& mistake : mistakes) {
        for (const FileEdit& edit : edits) {
            const std::string file = printable(edit.file.native()) + ": ";
            if (!mistake.starts_with(file)) continue;
            const size_t end = mistake.find(": ", file.size());
            mistake.erase(0, end == std::string::npos ? file.size() : end + 2);
        }
    }
    return {refusal.kind(), "the change was refused", std::move(mistakes)};
}

}  // namespace

Reloader::Reloader(Exports& exports, ChangeQueue& changes, Locations locations)
    : exports_(exports), changes_(changes), locations_(std::move(locations)), last_{exports.loop().now()} {}

Async<ReloadResult> Reloader::start(Configuration first, bool is_last_good) {
    last_.is_last_good = is_last_good;
    Plan plan{.commit = {.configuration = std::move(first)}};
    co_return co_await commit(plan);
}

Async<ReloadResult> Reloader::reload(ChangeOptions options) {
    try {
        co_return co_await read_and_apply(options);
    } catch (const std::exception& error) {
        if (!options.dry_run) note_refusal(Refusal::from(error));
        throw;
    }
}

Async<ReloadResult> Reloader::read_and_apply(ChangeOptions options) {
    const Job<Configuration> read(exports_.services(),
                                  [locations = locations_] { return read_configuration(locations); });
    Configuration next = co_await read.result();
    const DiskProbe probe = co_await probe_disks(exports_, next.config);
    Plan plan = make_plan(exports_, exports_.config(), std::move(next), probe);
    if (options.dry_run) {
        co_return ReloadResult{.changes = plan.changes,
                               .needs_force = plan.needs_force(),
                               .warnings = plan.commit.configuration.warnings};
    }
    if (!options.force) plan.refuse_if_in_use();

    note_success();
    if (plan.changes.empty()) log::info("reloaded; nothing has changed");
    if (!plan.changes.empty()) last_withdrawal_ = {.writes = plan.withdrawn};
    ReloadResult result = co_await commit(plan);
    std::ranges::move(export_problems(exports_), std::back_inserter(result.warnings));
    std::ranges::move(all_warnings(exports_), std::back_inserter(result.warnings));
    result.withdrawal = last_withdrawal_;
    co_return result;
}

void Reloader::note_success() {
    last_ = {.at = exports_.loop().now(), .refused = last_.refused};
}

void Reloader::note_refusal(const Refusal& refusal) {
    last_.at = exports_.loop().now();
    last_.refusal = refusal.what();
    ++last_.refused;
    if (!refusal.details().empty()) *last_.refusal += ": " + refusal.details().front();
    log::error("reload failed, and nothing has changed: {}", refusal.what());
    for (const std::string& detail : refusal.details()) log::error("{}", detail);
}

Async<ReloadResult> Reloader::amend(const Draft& draft, ChangeOptions options, Guard guard, Prepare prepare) {
    const std::vector<FileEdit> edits = draft.edits();
    if (edits.empty()) co_return ReloadResult{};

    Configuration before = exports_.configuration().part(draft.scope());
    Configuration next = co_await validate(before, edits);
    if (next.scope && may_affect_others(exports_, before.config, next.config)) {
        before = exports_.configuration().part(std::nullopt);
        next = co_await validate(before, edits);
    }
    const DiskProbe probe = co_await probe_disks(exports_, next.config);
    Plan plan = make_plan(exports_, before.config, std::move(next), probe);
    Configuration& stored = plan.commit.configuration;
    if (!options.force) plan.refuse_if_in_use();
    if (!options.force && guard == Guard::disks_and_paths) refuse_losses(exports_, before.config, stored);
    if (options.dry_run)
        co_return ReloadResult{
            .changes = plan.changes, .warnings = stored.warnings, .planned = stored.config};
    if (prepare) co_await prepare();

    const auto write = [edits](state::Cancellation& cancellation) { write_edits(edits, cancellation); };
    co_await store(write, state::write_timeout);
    changes_.on_failure([this, edits] { return revert(edits); });
    std::vector<std::string> mistakes;
    if (options.checks_other_files) mistakes = co_await file_check_.find_mistakes(stored.files, false);
    for (const std::string& mistake : mistakes)
        stored.warnings.push_back("the next reload or start will refuse the configuration: " + mistake);
    co_return co_await commit(plan);
}

Async<ReloadResult> Reloader::replace(std::vector<state::Replacement> files, Plan& plan) {
    const auto write = [files](state::Cancellation& cancellation) {
        state::replace_durably(files, &cancellation);
    };
    const auto timeout =
        state::write_timeout + std::chrono::seconds(files.size() / files_written_in_a_second);
    co_await store(write, timeout);
    note_success();
    co_return co_await commit(plan);
}

Async<Configuration> Reloader::validate(const Configuration& base, const std::vector<FileEdit>& edits) {
    const Job<Configuration> job(exports_.services(), [base, edits, locations = locations_] {
        try {
            return amend_configuration(base, edits, locations);
        } catch (const Refusal& refusal) {
            throw without_places_in(edits, refusal);
        }
    });
    co_return co_await job.result();
}

Async<> Reloader::revert(const std::vector<FileEdit>& edits) {
    Draft draft(exports_.configuration(), locations_);
    draft.revert(edits);
    const ChangeOptions forced{.force = true};
    co_await amend(draft, forced);
}

Async<> Reloader::store(std::function<void(state::Cancellation&)> write, std::chrono::seconds timeout) {
    const std::string hung = state::hung_directory_text(config::drop_in_directory(locations_.file), timeout);
    // A cancelled write still has to restore the old files, and must not overwrite a later write.
    if (!write_.expired()) throw Error(hung);
    const auto cancellation = std::make_shared<state::Cancellation>();
    write_ = cancellation;
    const Job<bool> job(exports_.services(), [write, cancellation] {
        write(*cancellation);
        return true;
    });
    const bool ended = co_await job.wait(timeout);
    if (!ended && cancellation->cancel()) throw Error(hung);
    co_await job.result();
}

Async<ReloadResult> Reloader::commit(Plan& plan) {
    const ReloadResult result{.changes = plan.changes,
                              .applied = true,
                              .warnings = plan.commit.configuration.warnings,
                              .withdrawal = {.writes = plan.withdrawn}};
    for (const std::string& warning : result.warnings) log::warning("{}", warning);
    for (const PlannedChange& change : plan.changes) {
        if (change.hosts.empty()) log::info("applying: {}", change.text());
        if (!change.hosts.empty()) log::warning("applying: {}", change.text());
    }
    co_await exports_.commit(plan.commit);
    co_return result;
}

}  // namespace nvmeofd::control
