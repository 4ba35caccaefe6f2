#include "daemon/control/reloader.hpp"

#include <algorithm>

#include "daemon/control/health.hpp"

namespace nvmeofd::control {
namespace {

void log_warnings(const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) log::warning("{}", warning);
}

std::vector<std::string> warnings_since(const Configuration& before, const Configuration& after) {
    const std::set<std::string> known(before.warnings.begin(), before.warnings.end());
    std::vector<std::string> warnings = after.warnings;
    std::erase_if(warnings, [&](const std::string& warning) { return known.contains(warning); });
    return warnings;
}

}  // namespace

Reloader::Reloader(Exports& exports, Errands& errands, Locations locations)
    : exports_(exports),
      errands_(errands),
      locations_(std::move(locations)),
      last_{exports.services().loop.now()} {}

void Reloader::start(std::shared_ptr<const Configuration> first, std::function<void()> done) {
    log_warnings(first->warnings);
    exports_.commit({.configuration = std::move(first)}, errands_.resume(std::move(done)));
}

void Reloader::reload(ReloadOptions options, const Done& done) {
    const auto planned = [this, options, done](const Plan& plan) {
        const std::vector<std::string>& warnings = plan.commit.configuration->warnings;
        if (options.dry_run) {
            return done({.changes = plan.changes, .needs_force = plan.needs_force(), .warnings = warnings});
        }
        if (!options.force) plan.refuse_if_in_use();
        last_.at = exports_.services().loop.now();
        last_.refusal.reset();
        if (plan.changes.empty()) log::info("reloaded; nothing has changed");
        commit(plan, warnings, [this, done](ReloadResult result) {
            for (std::string& problem : export_problems(exports_))
                result.warnings.push_back(std::move(problem));
            done(result);
        });
    };
    errands_.background([locations = locations_] { return read_configuration(locations); },
                        [this, planned](Configuration next) { plan(std::move(next), planned); });
}

void Reloader::note_refusal(const Refusal& refusal) {
    last_.at = exports_.services().loop.now();
    last_.refusal = refusal.what();
    ++last_.refused;
    if (!refusal.details().empty()) *last_.refusal += ": " + refusal.details().front();
    log::error("reload failed, and nothing has changed: {}", refusal.what());
    for (const std::string& detail : refusal.details()) log::error("{}", detail);
}

void Reloader::amend(const Draft& draft, bool force, const std::optional<NewFile>& new_file,
                     const Done& done) {
    const std::vector<FileEdit> edits = draft.edits();
    if (edits.empty()) return done({});

    const auto planned = [this, force, edits, new_file, done](const Plan& plan) {
        if (!force) plan.refuse_if_in_use();
        if (!new_file) return store(edits, plan, done);
        create(*new_file, [this, edits, plan, done] { store(edits, plan, done); });
    };
    const auto validate = [base = exports_.configuration(), sources = draft.sources(),
                           locations = locations_] { return amend_configuration(*base, sources, locations); };
    errands_.background(validate, [this, planned](Configuration next) { plan(std::move(next), planned); });
}

void Reloader::create(const NewFile& file, std::function<void()> created) {
    const auto work = [&backends = exports_.services().backends, file] {
        return backends.open(file.id, file.wanted, {.create_size = file.wanted.size.value_or(0)}).created;
    };
    errands_.ask_disk(file.wanted.path, work, [created = std::move(created)](bool) { created(); });
}

void Reloader::store(const std::vector<FileEdit>& edits, const Plan& plan, const Done& done) {
    const auto work = [edits, file = locations_.file] {
        write_edits(edits);
        return config::load(file).errors;
    };
    errands_.background(work, [this, plan, done](const std::vector<config::Problem>& pending_mistakes) {
        std::vector<std::string> warnings =
            warnings_since(*exports_.configuration(), *plan.commit.configuration);
        for (const config::Problem& mistake : pending_mistakes) {
            warnings.push_back("the next reload or start will refuse the configuration: " + mistake.text());
        }
        commit(plan, warnings, done);
    });
}

void Reloader::plan(Configuration next, std::function<void(const Plan&)> planned) {
    const auto shared = std::make_shared<const Configuration>(std::move(next));
    survey_disks(exports_, shared->config,
                 errands_.resume([this, shared, planned = std::move(planned)](const Survey& survey) {
                     planned(make_plan(exports_, shared, survey));
                 }));
}

void Reloader::commit(const Plan& plan, const std::vector<std::string>& warnings, const Done& done) {
    log_warnings(warnings);
    for (const PlannedChange& change : plan.changes) {
        if (change.hosts.empty()) log::info("applying: {}", change.description);
        if (!change.hosts.empty())
            log::warning("applying: {}; it affects {}", change.description, quote_each(change.hosts));
    }
    const ReloadResult result{.changes = plan.changes, .applied = true, .warnings = warnings};
    exports_.commit(plan.commit, errands_.resume([result, done] { done(result); }));
}

}  // namespace nvmeofd::control
