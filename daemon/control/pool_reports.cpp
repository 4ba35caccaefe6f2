#include "daemon/control/pool_reports.hpp"

#include "config/values.hpp"
#include "core/text.hpp"

namespace nvmeofd::control {
namespace {

constexpr std::chrono::seconds report_overdue(20);
constexpr std::chrono::seconds report_outdated(60);

}  // namespace

void PoolReports::store(std::vector<rpc::PoolReport> pools, std::optional<std::string> service_problem) {
    pools_ = std::move(pools);
    service_problem_ = std::move(service_problem);
    heard_at_ = clock_.now();
}

bool PoolReports::service_is_wanted() {
    if (config_.pools.empty()) {
        pools_.clear();
        service_problem_.reset();
        heard_at_.reset();
        return false;
    }
    if (!heard_at_) heard_at_ = clock_.now();
    return pools_.empty() || is_silent_for(report_overdue);
}

std::vector<rpc::PoolReport> PoolReports::current() const {
    return config::collect<rpc::PoolReport>(config_.pools, [&](const config::Pool& pool) {
        rpc::PoolReport unknown{.name = pool.name, .type = std::string(config::keyword(pool.type))};
        if (is_silent_for(report_outdated)) {
            unknown.problem = "the volume service does not report; see `systemctl status nvmeofd-volumes`";
            return unknown;
        }
        const rpc::PoolReport* const known = config::find_by(pools_, &rpc::PoolReport::name, pool.name);
        return known ? *known : unknown;
    });
}

std::vector<std::string> PoolReports::problems() const {
    std::vector<std::string> lines;
    for (const rpc::PoolReport& pool : current()) {
        if (pool.problem) lines.push_back(fmt::format("pool {}: {}", quote(pool.name), *pool.problem));
    }
    if (service_problem_ && !config_.pools.empty()) lines.push_back(*service_problem_);
    return lines;
}

std::vector<std::string> PoolReports::warnings() const {
    std::vector<std::string> lines;
    for (const rpc::PoolReport& pool : current()) {
        if (pool.warning) lines.push_back(fmt::format("pool {}: {}", quote(pool.name), *pool.warning));
    }
    return lines;
}

}  // namespace nvmeofd::control
