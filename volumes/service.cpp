#include "volumes/service.hpp"

#include <thread>

#include "volumes/local_server.hpp"

namespace nvmeofd::volumes {
namespace {

constexpr std::chrono::seconds tick(1);

/// How often the pools are measured and checked, and the daemon is told of them.
constexpr std::chrono::seconds round_period(15);
constexpr std::chrono::seconds lock_timeout(5);

}  // namespace

Service::Service(const state::Directory& directory, const std::string& daemon_socket)
    : lock_(state::Directory(locks_folder(directory)).lock(lock_timeout)),
      daemon_(daemon_socket),
      catalog_(directory),
      pools_(directory, catalog_, daemon_) {}

void Service::run(FileDescriptor socket, bool leave_when_unneeded) {
    try {
        daemon_.ask("resume_writes");  // for an earlier process that died during a copy
    } catch (const Refusal& refusal) {
        log::debug("{}", refusal.what());
    }
    local_.emplace(std::move(socket),
                   [this](const FileDescriptor& connection) { serve_locally(parts_, connection); });
    for (std::string failure;;) {
        try {
            tend();
            failure.clear();
        } catch (const std::exception& error) {
            if (std::exchange(failure, error.what()) != error.what()) log::warning("{}", failure);
        }
        std::this_thread::sleep_for(tick);
        if (leave_when_unneeded && pools_.all().empty() && local_->is_idle()) return;
    }
}

void Service::tend() {
    const Time now = SystemClock().now();
    const std::string epoch = pools_.refresh();
    const bool is_round = std::exchange(epoch_, epoch) != epoch || now >= next_round_;
    if (is_round) next_round_ = now + round_period;
    if (is_round && catalog_.damage()) catalog_.load();
    for (const auto& pool : pools_.all()) {
        pool->measure_soon(round_period);
        if (is_round) start_recovery(pool);
    }
    report(remote_.update(), is_round);
}

/// Each pool has its own thread, so that one which hangs delays no other.
void Service::start_recovery(const std::shared_ptr<ManagedPool>& pool) {
    std::weak_ptr<void>& earlier = recoveries_[pool->settings().name];
    if (!earlier.expired()) return;
    const auto running = std::make_shared<bool>();
    earlier = running;
    std::thread([this, pool, running] {
        try {
            provisioner_.recover(*pool);
        } catch (const std::exception& error) {
            log::warning("pool {} was not checked: {}", quote(pool->settings().name), error.what());
        }
    }).detach();
}

void Service::report(const std::optional<std::string>& problem, bool even_if_unchanged) {
    Json pools = Json::array();
    std::set<std::string> lines;
    if (problem) lines.insert(*problem);
    for (const auto& pool : pools_.all()) {
        const rpc::PoolReport report = pool->report();
        pools.push_back(report.json());
        if (report.problem) lines.insert(fmt::format("pool {}: {}", quote(report.name), *report.problem));
    }
    for (const std::string& line : lines) {
        if (!logged_.contains(line)) log::warning("{}", line);
    }
    logged_ = std::move(lines);

    const Json arguments{{"pools", std::move(pools)}, {"problem", rpc::or_null(problem)}};
    if (even_if_unchanged || arguments != reported_) daemon_.ask("report_pools", arguments);
    reported_ = arguments;
}

}  // namespace nvmeofd::volumes
