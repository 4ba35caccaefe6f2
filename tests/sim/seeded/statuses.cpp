// Which statuses a command may end with. A failure needs a cause, and so overload is none; a cause
// that held all along rules out success; and only a lasting one allows Do Not Retry.

#include <algorithm>

#include "nvmf/spec/status.hpp"
#include "tests/sim/seeded/volume.hpp"

namespace nvmeofd::sim {
namespace {

struct Cause {
    const char* name;
    const Condition& condition;
    spec::Status status;
    bool lasting;
    bool binding;  ///< while it holds, the command has to fail
};

std::vector<Cause> causes_for(const Operation& operation, Obstacles& obstacles) {
    namespace status = spec::status;
    const unsigned host = operation.host;
    const bool flushes = operation.kind == Operation::Kind::flush;
    std::vector<Cause> causes{
        {"refused: no such namespace", obstacles.removed, status::invalid_namespace, true, true},
        {"refused: masked", obstacles.masked.at(host), status::invalid_namespace, true, true},
        {"refused: no disk", obstacles.offline, status::ana_inaccessible, false, true},
        {"refused: path inaccessible", obstacles.inaccessible[operation.port], status::ana_inaccessible,
         false, true},
        {"cut short: namespace removed", obstacles.removed, status::path_error, false, false},
        {"cut short: masked", obstacles.masked.at(host), status::path_error, false, false},
        {"cut short: disk taken away", obstacles.offline, status::path_error, false, false},
        {"aborted", obstacles.aborting.at(host), status::abort_requested, false, false},
    };
    if (operation.modifies() || operation.fused || flushes) {
        const bool binding = operation.modifies();
        causes.push_back({"refused: read-only", obstacles.read_only, status::write_protected, true, binding});
        causes.push_back(
            {"refused: write-protected", obstacles.write_protected, status::write_protected, true, binding});
        causes.push_back({"refused: host may only read", obstacles.may_only_read.at(host),
                          status::write_protected, true, binding});
        causes.push_back(
            {"refused: fenced", obstacles.fenced.at(host), status::reservation_conflict, true, binding});
    }
    if (operation.durable || flushes) {
        causes.push_back(
            {"refused: a flush has failed", obstacles.flush_failed, status::write_fault, false, true});
    }
    if (operation.fused)
        causes.push_back({"aborted", obstacles.aborting.at(host), status::fused_missing, true, false});
    return causes;
}

bool comes_from_a_disk(spec::Status status) {
    constexpr std::array codes{spec::status::read_error, spec::status::write_fault,
                               spec::status::capacity_exceeded, spec::status::path_error};
    return std::ranges::count(codes, status) && !(status & spec::status::do_not_retry);
}

}  // namespace

void Volume::check_status(const Operation& operation, spec::Status status) {
    for (const Cause& cause : causes_for(operation, obstacles)) {
        if (status == spec::status::success) {
            if (!cause.binding || !cause.condition.certain_since(operation.submitted)) continue;
            return journal_.problem("{} succeeded, and should have been {}", operation.describe(),
                                    cause.name);
        }
        const bool fits = spec::status::code_of(status) == spec::status::code_of(cause.status) &&
                          (cause.lasting || !(status & spec::status::do_not_retry));
        if (fits && cause.condition.possible_since(operation.submitted)) return journal_.count(cause.name);
    }
    if (status == spec::status::success) return;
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
