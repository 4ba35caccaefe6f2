#pragma once

#include "config/model.hpp"
#include "core/clock.hpp"
#include "rpc/pool_report.hpp"

namespace nvmeofd::control {

/// What the volume service last said of the pools. It repeats that at least every 15 s.
class PoolReports {
public:
    PoolReports(const Clock& clock, const config::Config& config) : clock_(clock), config_(config) {}

    void store(std::vector<rpc::PoolReport> pools, std::optional<std::string> service_problem);

    /// Call it about once a second. Returns whether there are pools and the service has been silent.
    bool service_is_wanted();

    /// One for each configured pool. Figures that are out of date are left out.
    std::vector<rpc::PoolReport> current() const;
    std::vector<std::string> problems() const;
    std::vector<std::string> warnings() const;

private:
    bool is_silent_for(Duration time) const { return heard_at_ && clock_.now() - *heard_at_ > time; }

    const Clock& clock_;
    const config::Config& config_;
    std::vector<rpc::PoolReport> pools_;
    std::optional<std::string> service_problem_;
    std::optional<Time> heard_at_;  ///< before the first report, when the first pool was configured
};

}  // namespace nvmeofd::control
