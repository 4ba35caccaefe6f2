#pragma once

#include <cstdint>
#include <optional>

namespace nvmeofd::process {

/// How many bytes this process may register with RDMA devices. Nothing if there is no limit.
std::optional<uint64_t> locked_memory_limit();

}  // namespace nvmeofd::process
