#include "daemon/control/file_check.hpp"

#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {
namespace {

/// The kernel stamps files with a clock that lags by up to a tick.
constexpr std::chrono::milliseconds file_clock_lag(20);
constexpr Duration check_timeout = std::chrono::seconds(1);

std::vector<std::string> mistakes_at(const Locations& locations, bool with_keys) {
    if (!with_keys) return texts_of(config::load(locations.file).errors);
    try {
        read_configuration(locations);
    } catch (const Refusal& refusal) {
        return refusal.details();
    }
    return {};
}

}  // namespace

Async<std::vector<std::string>> FileCheck::find_mistakes(config::Files in_force, bool with_keys) {
    const auto now = std::chrono::system_clock::now();
    const bool has_keys = with_keys && !exports_.configuration().key_files().empty();
    using Mistakes = std::optional<std::vector<std::string>>;
    const Job<Mistakes> job(
        exports_.services(), [in_force, with_keys, has_keys, locations = locations_, since = compared_at_] {
            return !has_keys && in_force.are_on_disk(since) ? Mistakes() : mistakes_at(locations, with_keys);
        });
    const Mistakes mistakes = co_await job.result();
    if (!mistakes) compared_at_ = now - file_clock_lag;
    co_return mistakes.value_or(std::vector<std::string>());
}

Async<> FileCheck::refresh() {
    // A check that is under way may have read the files before the caller's edit.
    const auto is_fresh = [this, wanted = started_ + 1] {
        if (started_ == finished_ && started_ < wanted) {
            ++started_;
            spawn(exports_.loop(), check());
        }
        return finished_ >= wanted;
    };
    co_await poll_until(is_fresh, check_timeout);
}

Async<> FileCheck::check() {
    try {
        mistakes_ = co_await find_mistakes(exports_.configuration().files, true);
    } catch (const std::exception& error) {
        mistakes_ = {error.what()};
    }
    ++finished_;
}

}  // namespace nvmeofd::control
