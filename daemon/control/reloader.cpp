#include "daemon/control/reloader.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "daemon/control/health.hpp"
#include "daemon/control/independence.hpp"

namespace nvmeofd::control {
namespace {

/// The kernel stamps files with a clock that lags by up to a tick.
constexpr std::chrono::milliseconds file_clock_lag(20);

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

Async<ReloadResult> Reloader::start(Configuration first) {
    Plan plan{.commit = {.configuration = std::move(first)}};
    co_return co_await commit(plan);
}

Async<ReloadResult> Reloader::reload(ReloadOptions options) {
    try {
        co_return co_await read_and_apply(options);
    } catch (const std::exception& error) {
        if (!options.dry_run) note_refusal(Refusal::from(error));
        throw;
    }
}

Async<ReloadResult> Reloader::read_and_apply(ReloadOptions options) {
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

    last_.at = exports_.loop().now();
    last_.refusal.reset();
    if (plan.changes.empty()) log::info("reloaded; nothing has changed");
    if (!plan.changes.empty()) last_withdrawal_ = {.writes = plan.withdrawn};
    ReloadResult result = co_await commit(plan);
    std::ranges::move(export_problems(exports_), std::back_inserter(result.warnings));
    std::ranges::move(all_warnings(exports_), std::back_inserter(result.warnings));
    result.withdrawal = last_withdrawal_;
    co_return result;
}

void Reloader::note_refusal(const Refusal& refusal) {
    last_.at = exports_.loop().now();
    last_.refusal = refusal.what();
    ++last_.refused;
    if (!refusal.details().empty()) *last_.refusal += ": " + refusal.details().front();
    log::error("reload failed, and nothing has changed: {}", refusal.what());
    for (const std::string& detail : refusal.details()) log::error("{}", detail);
}

Async<ReloadResult> Reloader::amend(const Draft& draft, bool force, Prepare prepare) {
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
    if (!force) plan.refuse_if_in_use();
    if (prepare) co_await prepare();

    co_await store(edits);
    changes_.on_failure([this, edits] { return revert(edits); });
    Configuration& stored = plan.commit.configuration;
    const std::vector<std::string> mistakes = co_await mistakes_on_disk(stored.files);
    for (const std::string& mistake : mistakes)
        stored.warnings.push_back("the next reload or start will refuse the configuration: " + mistake);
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
    co_await amend(draft, true);
}

Async<> Reloader::store(const std::vector<FileEdit>& edits) {
    const std::string hung = state::hung_directory_text(config::drop_in_directory(locations_.file));
    // A cancelled write still has to restore the old files, and must not overwrite a later write.
    if (!write_.expired()) throw Error(hung);
    const auto cancellation = std::make_shared<state::Cancellation>();
    write_ = cancellation;
    const Job<bool> job(exports_.services(), [edits, cancellation] {
        write_edits(edits, *cancellation);
        return true;
    });
    const bool ended = co_await job.wait(state::write_timeout);
    if (!ended && cancellation->cancel()) throw Error(hung);
    co_await job.result();
}

/// An administrator may have edited other files without reloading.
Async<std::vector<std::string>> Reloader::mistakes_on_disk(const config::Files& files) {
    const auto now = std::chrono::system_clock::now();
    using Mistakes = std::optional<std::vector<config::Problem>>;
    const Job<Mistakes> job(exports_.services(), [files, file = locations_.file, since = compared_at_] {
        return files.are_on_disk(since) ? Mistakes() : config::load(file).errors;
    });
    const Mistakes mistakes = co_await job.result();
    if (mistakes) co_return texts_of(*mistakes);
    compared_at_ = now - file_clock_lag;
    co_return std::vector<std::string>();
}

Async<ReloadResult> Reloader::commit(Plan& plan) {
    const ReloadResult result{
        .changes = plan.changes, .applied = true, .warnings = plan.commit.configuration.warnings};
    for (const std::string& warning : result.warnings) log::warning("{}", warning);
    for (const PlannedChange& change : plan.changes) {
        if (change.hosts.empty()) log::info("applying: {}", change.description);
        if (!change.hosts.empty())
            log::warning("applying: {}; it affects {}", change.description, quote_each(change.hosts));
    }
    co_await exports_.commit(plan.commit);
    co_return result;
}

}  // namespace nvmeofd::control
