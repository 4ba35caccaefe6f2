// Which statuses a command may end with. A failure needs a cause, and so overload is none; a cause
// that has held since the command last waited rules out success; and only a lasting one allows Do Not
// Retry.

#include <algorithm>

#include "nvmf/spec/status.hpp"
#include "tests/sim/seeded/model_namespace.hpp"

namespace nvmeofd::sim {
namespace {

/// What a cause does to a command while it holds.
enum class Effect { may_fail, fails, keeps_from_disk };

struct Cause {
    const char* name;
    const Condition& condition;
    spec::Status status;
    bool lasting;
    Effect effect;

    bool rules_out_success(Tick since) const {
        return effect != Effect::may_fail && condition.certain_since(since);
    }
};

bool goes_beyond(const Operation& operation, uint64_t end) {
    return operation.blocks.end() > end ||
           std::ranges::any_of(operation.sources, [end](uint64_t block) { return block >= end; });
}

std::vector<Cause> causes_for(const Operation& operation, Obstacles& obstacles) {
    namespace status = spec::status;
    using enum Effect;
    const unsigned host = operation.host;
    const bool flushes = operation.kind == Operation::Kind::flush;
    std::vector<Cause> causes{
        {"no such namespace", obstacles.removed, status::invalid_namespace, true, keeps_from_disk},
        {"masked", obstacles.masked.at(host), status::invalid_namespace, true, keeps_from_disk},
        {"another identity", obstacles.replaced[{host, operation.port}], status::invalid_namespace, true,
         keeps_from_disk},
        {"no disk", obstacles.offline, status::ana_inaccessible, false, keeps_from_disk},
        {"path inaccessible", obstacles.inaccessible[operation.port], status::ana_inaccessible, false,
         keeps_from_disk},
        {"namespace being removed", obstacles.removed, status::path_error, false, may_fail},
        {"being masked", obstacles.masked.at(host), status::path_error, false, may_fail},
        {"disk being taken away", obstacles.offline, status::path_error, false, may_fail},
        {"aborted", obstacles.aborting.at(host), status::abort_requested, false, may_fail},
    };
    if (operation.modifies() || operation.fused || flushes) {
        const Effect effect = operation.modifies() ? keeps_from_disk : may_fail;
        causes.push_back({"read-only", obstacles.read_only, status::write_protected, true, effect});
        causes.push_back(
            {"write-protected", obstacles.write_protected, status::write_protected, true, effect});
        causes.push_back(
            {"host may only read", obstacles.may_only_read.at(host), status::write_protected, true, effect});
        causes.push_back({"fenced", obstacles.fenced.at(host), status::reservation_conflict, true,
                          flushes ? keeps_from_disk : effect});
    }
    if (!operation.modifies() && !flushes) {
        causes.push_back({"fenced from reading", obstacles.fenced_from_reading.at(host),
                          status::reservation_conflict, true, keeps_from_disk});
    }
    if (goes_beyond(operation, Obstacles::blocks_when_shrunk))
        causes.push_back({"beyond the end", obstacles.shrunk, status::lba_out_of_range, true, fails});
    if (operation.durable || flushes)
        causes.push_back({"a flush has failed", obstacles.flush_failed, status::write_fault, false, fails});
    if (operation.fused)
        causes.push_back({"aborted", obstacles.aborting.at(host), status::fused_missing, true, may_fail});
    return causes;
}

bool comes_from_a_disk(spec::Status status) {
    constexpr std::array codes{spec::status::read_error, spec::status::write_fault,
                               spec::status::capacity_exceeded, spec::status::path_error};
    return std::ranges::count(codes, status) && !(status & spec::status::do_not_retry);
}

}  // namespace

std::string ModelNamespace::objection_to_landing(const Operation& operation) {
    for (const Cause& cause : causes_for(operation, obstacles)) {
        if (cause.effect != Effect::keeps_from_disk) continue;
        if (cause.condition.certain_since(operation.seen_waiting))
            return fmt::format("it landed, and should have been refused: {}", cause.name);
        if (cause.condition.drained())
            return fmt::format("it landed after the target had said that none could: {}", cause.name);
    }
    for (const Condition* ended : operation.ends_association) {
        if (ended->certain_since(operation.seen_waiting)) return "it landed after its host was disconnected";
        if (ended->drained()) return "it landed after the target had said that none could: disconnected";
    }
    return {};
}

void ModelNamespace::check_status(const Operation& operation, spec::Status status) {
    const std::vector<Cause> causes = causes_for(operation, obstacles);
    const auto is_certain = [&](const Cause& cause) {
        return cause.rules_out_success(operation.seen_waiting);
    };
    const auto is_possible = [&](const Cause& cause) {
        return cause.condition.possible_since(operation.submitted);
    };
    const bool decisive =
        std::ranges::any_of(causes, is_certain) || std::ranges::none_of(causes, is_possible);
    journal_.count(decisive ? "checks that were decisive" : "checks that allowed success and refusal");

    if (status == spec::status::success) {
        const auto cause = std::ranges::find_if(causes, is_certain);
        if (cause == causes.end()) return;
        return journal_.problem("{} succeeded, and should have been refused{}: {}", operation.describe(),
                                cause->rules_out_success(operation.submitted) ? "" : " after its wait",
                                cause->name);
    }
    for (const Cause& cause : causes) {
        const bool fits = spec::status::code_of(status) == spec::status::code_of(cause.status) &&
                          (cause.lasting || !(status & spec::status::do_not_retry));
        if (!fits || !is_possible(cause)) continue;
        const char* const verdict = !is_certain(cause) ? "could be refused"
                                    : cause.rules_out_success(operation.submitted)
                                        ? "had to be refused"
                                        : "had to be refused after a wait";
        return journal_.count(fmt::format("{}: {}", verdict, cause.name));
    }
    if (status == spec::status::compare_failed && operation.kind == Operation::Kind::compare) return;
    if (status == spec::status::fused_failed && operation.fused) return;
    if (status == spec::status::path_error && operation.association_may_end()) {
        return journal_.count("cut short: controller ended");
    }
    const bool needs_the_cache = operation.durable || operation.kind == Operation::Kind::flush;
    const bool cache_is_lost = needs_the_cache && disk.flush_failed_since_opening();
    if (status == spec::status::write_fault && cache_is_lost) return;
    if (comes_from_a_disk(status) && disk.failures() > operation.disk_failures_before)
        return journal_.count("failed by the disk");
    journal_.problem("promise 5 or 6: {} ended with {}{}, for which there was no cause", operation.describe(),
                     spec::status::describe(status),
                     status & spec::status::do_not_retry ? " and Do Not Retry" : "");
}

}  // namespace nvmeofd::sim
