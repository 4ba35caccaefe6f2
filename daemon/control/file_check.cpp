#include "daemon/control/file_check.hpp"

#include "daemon/control/refusal.hpp"
#include "daemon/state/reconcile.hpp"

namespace nvmeofd::control {
namespace {

/// The kernel stamps files with a clock that lags by up to a tick.
constexpr std::chrono::milliseconds file_clock_lag(20);
constexpr Duration check_timeout = std::chrono::seconds(1);

struct OnDisk {
    std::vector<std::string> mistakes;
    config::Config config;
};

OnDisk look_at_files(const Locations& locations, bool as_start_does) {
    if (!as_start_does) return {texts_of(config::load(locations.file).errors)};
    try {
        return {.config = read_configuration(locations).config};
    } catch (const Refusal& refusal) {
        return {refusal.details()};
    }
}

}  // namespace

Async<std::vector<std::string>> FileCheck::find_mistakes(config::Files in_force, bool as_start_does) {
    const auto now = std::chrono::system_clock::now();
    const bool has_keys = as_start_does && !exports_.configuration().key_files().empty();
    const Job<std::optional<OnDisk>> job(exports_.services(), [in_force, as_start_does, has_keys,
                                                               locations = locations_, since = compared_at_] {
        return !has_keys && in_force.are_on_disk(since)
                   ? std::nullopt
                   : std::optional(look_at_files(locations, as_start_does));
    });
    const std::optional<OnDisk> found = co_await job.result();
    if (found)
        co_return found->mistakes.empty() ? state::identity_clashes(exports_.state(), found->config)
                                          : found->mistakes;
    compared_at_ = now - file_clock_lag;
    co_return std::vector<std::string>();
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
