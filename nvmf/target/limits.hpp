#pragma once

#include <chrono>
#include <cstdint>

#include "core/units.hpp"

/// What the target tells hosts, and then holds them to. Linux sizes its queues once per controller,
/// so none of these may shrink in a later release.
namespace nvmeofd::target::limits {

inline constexpr uint32_t transfer_bytes = MiB;
inline constexpr uint32_t in_capsule_bytes = 4 * KiB;
inline constexpr uint16_t queue_entries = 256;
inline constexpr uint16_t io_queues = 1024;
inline constexpr uint32_t last_nsid = 4096;
inline constexpr uint32_t last_ana_group = 128;

/// Where namespaces without an open disk are listed. It is Inaccessible on every port.
inline constexpr uint32_t offline_ana_group = last_ana_group + 1;

inline constexpr std::chrono::seconds time_to_authenticate{30};
inline constexpr uint32_t registrants = 256;
inline constexpr uint32_t event_requests = 4;
inline constexpr uint32_t concurrent_aborts = 4;
inline constexpr uint32_t error_log_entries = 64;
inline constexpr uint32_t copy_ranges = 128;
inline constexpr uint32_t copy_bytes = 32 * MiB;

/// Bounds how long one Deallocate can keep the write gate, and a host's timeout, waiting.
inline constexpr uint64_t deallocate_range_bytes = GiB;

}  // namespace nvmeofd::target::limits
