#include "daemon/control/observer.hpp"

namespace nvmeofd::control {
namespace {

constexpr Duration observation_timeout = std::chrono::seconds(1);

}  // namespace

void Observer::observe(Seen seen) {
    next_.push_back(std::move(seen));
    if (waiting_.empty()) ask();
}

void Observer::ask() {
    waiting_ = std::exchange(next_, {});
    loop_.after(observation_timeout, [this, round = round_] {
        if (round == round_) answer();
    });
    if (!std::exchange(report_pending_, true)) {
        data_plane_.report([this](transport::Report report) {
            loop_.post([this, report = std::move(report)]() mutable {
                latest_.report = std::move(report);
                report_pending_ = false;
                answered();
            });
        });
    }
    if (!std::exchange(usage_pending_, true)) {
        data_plane_.collect_usage([this](std::vector<target::Usage> usage) {
            loop_.post([this, usage = std::move(usage), taken = loop_.now()]() mutable {
                latest_.usage = std::move(usage);
                latest_.usage_taken = taken;
                usage_pending_ = false;
                answered();
            });
        });
    }
}

void Observer::answered() {
    if (!report_pending_ && !usage_pending_ && !waiting_.empty()) answer();
}

void Observer::answer() {
    ++round_;
    latest_.pollers = data_plane_.pollers();
    for (const Seen& seen : std::exchange(waiting_, {})) seen(latest_);
    if (waiting_.empty() && !next_.empty()) ask();
}

}  // namespace nvmeofd::control
