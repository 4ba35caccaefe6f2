#pragma once

#include "daemon/control/service.hpp"

namespace nvmeofd::metrics {

/// How many pairs of a host and a namespace get series of their own.
inline constexpr size_t max_host_series = 4096;

/// Every metric of docs/metrics.md.
std::string render(const control::Service& service, const control::Observation& seen);

}  // namespace nvmeofd::metrics
