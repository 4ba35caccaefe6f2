#pragma once

#include <chrono>
#include <cstdint>

#include "core/units.hpp"
#include "nvmf/spec/subsystem.hpp"
#include "nvmf/spec/transport.hpp"

/// The limits that the target advertises and enforces. Linux sizes its queues once per controller, so none of
/// these may shrink in a later release.
namespace nvmeofd::target::limits {

inline constexpr uint32_t transfer_bytes = MiB;
inline constexpr uint16_t queue_entries = 256;

/// Where namespaces without an open disk are listed. It is Inaccessible on every port.
inline constexpr uint32_t offline_ana_group = spec::max_ana_group + 1;

inline constexpr std::chrono::seconds time_to_authenticate{30};
inline constexpr uint32_t registrants = 256;
inline constexpr uint32_t event_requests = 4;
inline constexpr uint32_t concurrent_aborts = 4;
inline constexpr uint32_t error_log_entries = 64;
inline constexpr uint32_t copy_ranges = 128;
inline constexpr uint32_t copy_bytes = 32 * MiB;

/// Advisory limits: for a command that ONCS lists, the size limit is a recommendation, so larger commands are
/// still executed. Linux fills its queue with commands of these sizes and gives each 30 s. Zeroing and
/// verifying can take as long as a transfer of the same blocks.
inline constexpr uint64_t deallocate_range_bytes = GiB;
inline constexpr uint32_t zeroing_bytes = transfer_bytes;
inline constexpr uint32_t verify_bytes = transfer_bytes;

}  // namespace nvmeofd::target::limits
