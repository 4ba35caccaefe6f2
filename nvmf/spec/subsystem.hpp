#pragma once

#include <cstdint>
#include <string_view>

/// Values that describe an NVM subsystem, for both the configuration and the target.
namespace nvmeofd::spec {

inline constexpr std::string_view discovery_nqn = "nqn.2014-08.org.nvmexpress.discovery";
inline constexpr uint16_t max_controller_id = 0xffef;

// The specification allows more. Hosts size their tables by these, so none may shrink in a later release.
inline constexpr uint32_t max_nsid = 4096;
inline constexpr uint32_t max_ana_group = 128;
inline constexpr uint16_t max_io_queues = 1024;

/// The values are those of the ANA log page.
enum class AnaState : uint8_t { optimized = 1, non_optimized = 2, inaccessible = 3, persistent_loss = 4 };

/// What a host may do with a namespace.
enum class Access : uint8_t { none, read_only, read_write };

}  // namespace nvmeofd::spec
